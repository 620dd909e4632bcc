"""A list that is printed an item at a time looks like any other JSON that a command prints."""

import pytest

from agentvm.cli.output import print_json, print_json_list


@pytest.mark.parametrize("after", [{}, {"id": "a", "empty": []}])
@pytest.mark.parametrize("items", [[], ["two\nlines"], [{"nested": [1, {}]}, None]])
def test_it_is_what_print_json_prints(capsys, items, after):
    print_json({**after, "items": items})
    whole = capsys.readouterr().out
    print_json_list("items", iter(items), after)
    assert capsys.readouterr().out == whole
