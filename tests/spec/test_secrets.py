import pytest

from agentvm.spec.secrets import read_api_key
from tests.support.stacks import refusal


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "has no key to grant"),
        ("sk-ant-oat01-made-up-for-the-tests", "subscription's token"),
        ("sk-ant-api03-made-up-for-the-tests\nother line", "is not an API key"),
    ],
)
def test_api_key_is_refused_without_being_quoted(value, cause):
    message = refusal(read_api_key, value, "agent")
    assert cause in message
    assert "made-up" not in message
