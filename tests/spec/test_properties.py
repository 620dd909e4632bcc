"""What holds whatever is typed."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from agentvm.errors import InputError
from agentvm.guest.seed import make_seed
from agentvm.policy import fw, guest_rules
from agentvm.spec import guest_machine, parse_stack
from tests.guest.test_seed import seed_files
from tests.support import stacks

FULL = stacks.lan({"guests.agent.keys": f"{stacks.PUBLIC_KEY} me", "template.packages": "jq"}).model_dump(mode="json")
SECTIONS = {name: FULL[name] for name in ("host", "network", "template")} | {"guests.agent": FULL["guests"]["agent"]}
VALID = {f"{name}.{key}": value for name, keys in SECTIONS.items() for key, value in keys.items()}

BREAKS = st.sampled_from(["", "\n", "\r", "\r\n", "\x0b", "\x85", "\u2028", "\0", " ", "#", ";"])
TAILS = st.sampled_from(["", "OUT ACCEPT", "[RULES]", "runcmd: [id]", "$(id)"]) | st.text(max_size=12)


def shape(stack):
    """The lines and keys that a stack makes, less the addresses in its sets."""
    rules = fw.render(guest_rules(stack, "agent", ())).splitlines()
    seed = seed_files(make_seed(guest_machine(stack, "agent"), stacks.PUBLIC_KEY, stack.network.dns))
    return (
        [line.split()[:2] for line in rules if line and not line[0].isdigit()],
        {name: (len(content.splitlines()), list(yaml.safe_load(content))) for name, content in seed.items()},
    )


def strings(value):
    if isinstance(value, dict | list):
        return [text for entry in (value.values() if isinstance(value, dict) else value) for text in strings(entry)]
    return [str(value)]


def outcome(function, argument):
    """A stack, or None after a refusal in two short lines. Anything else that is raised fails the test."""
    try:
        return function(argument)
    except InputError as error:
        message = str(error)
    assert len(message.splitlines()) == 2
    assert len(message) < 500
    return None


@pytest.fixture(scope="module")
def usual():
    return shape(parse_stack(FULL))


@pytest.mark.parametrize("key", VALID)
@settings(max_examples=15)
@given(keep=st.booleans(), gap=BREAKS, tail=TAILS)
def test_no_value_adds_a_line(usual, key, keep, gap, tail):
    start = "".join(strings(VALID[key])[:1]) if keep else ""
    if stack := outcome(parse_stack, stacks.settings(FULL, {key: start + gap + tail})):
        assert shape(stack) == usual
        # The setup script is the one value that is meant to have lines. It travels as a file.
        values = strings(stack.model_dump(mode="json", exclude={"template": {"setup"}}))
        assert all(value.isprintable() for value in values)


@given(gap=BREAKS, tail=TAILS)
def test_no_guest_name_adds_a_line(gap, tail):
    if stack := outcome(parse_stack, stacks.LOCAL | {"guests": {f"a{gap}{tail}": {}}}):
        assert all(name.isascii() and name.replace("-", "").isalnum() for name in stack.guests)


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["url", "a", "secure"]), inner),
    max_leaves=4,
)


@settings(max_examples=200)
@given(key=st.sampled_from([*VALID, *SECTIONS, "guests"]), value=ANYTHING)
def test_any_shape_in_any_key_is_refused_or_round_trips(key, value):
    if stack := outcome(stacks.lan, {key: value}):
        assert parse_stack(json.loads(stack.model_dump_json())) == stack


FILE = stacks.text(stacks.LAN).encode()
SYMBOLS = st.text("[]{}&*!|>'\"%@:-?,#\n\t \\<=a0", max_size=6).map(str.encode)


@settings(max_examples=300)
@given(at=st.integers(0, len(FILE)), cut=st.sampled_from([0, 1, 8, len(FILE)]), junk=st.binary() | SYMBOLS)
def test_any_bytes_are_refused_or_round_trip(at, cut, junk):
    if stack := outcome(stacks.read, FILE[:at] + junk + FILE[at + cut :]):
        assert parse_stack(stack.model_dump(mode="json")) == stack


@given(
    base=st.sampled_from([stacks.LAN, stacks.LOCAL]),
    memory=st.integers(512, 2**22),
    image=st.sampled_from(["ubuntu-24.04", {"url": "https://example.org/a.img", "checksum": "SHA256:" + "A" * 64}]),
    setup=st.text(max_size=20),
)
def test_the_resolved_spec_is_a_stack_file_that_means_the_same(base, memory, image, setup):
    changes = {"guests.agent.memory": f"{memory}M", "template.image": image, "template.setup": setup}
    stack = parse_stack(stacks.settings(base, changes))
    assert stacks.read(stacks.text(stack.model_dump(mode="json"))) == stack
