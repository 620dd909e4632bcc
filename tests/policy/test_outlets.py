from ipaddress import IPv4Network

import pytest

from agentvm.policy.access import StackVersion
from agentvm.policy.diff import changes
from agentvm.policy.outlets import outlets
from agentvm.spec import names
from tests.support import stacks

SERVICES = {
    "reads": {"kind": "http", "host": "a.example", "paths": "/*", "secret": "a"},
    "writes": {"kind": "http", "host": "b.example", "paths": "/notes", "methods": "GET POST", "secret": "a"},
    "forge": {"kind": "github", "repos": "me/app", "secret": "a"},
}
FETCHERS = {"proxy.golang.org": "fetcher", "sum.golang.org": "fetcher"}


def facts(stack):
    return StackVersion(stack, (IPv4Network("198.51.100.0/28"),), names.presets()).facts()


def isolated(**keys):
    return facts(stacks.isolated({"services": SERVICES, "guests.agent": {"id": 210} | keys}))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, dict.fromkeys(names.presets()["anthropic"], "name") | FETCHERS),
        ({"api_key": True}, FETCHERS | {"api.anthropic.com/v1/messages": "api"}),
        ({"allow": [], "api_key": ["openai"]}, {"api.openai.com/v1/responses": "api"}),
        ({"allow": "npm pypi docker maven"}, {}),
        ({"allow": "ghcr.io npm", "upload": "ghcr"}, {"ghcr.io": "upload"}),
        ({"allow": ".golang.org"}, {"golang.org": "name", "*.golang.org": "name"} | FETCHERS),
        ({"allow": "github.com"}, {"github.com": "name", "github.com tcp/22": "ssh"}),
        ({"allow": [], "services": list(SERVICES)}, {"b.example/notes": "service"}),
        ({"egress": "none", "holes": "192.168.1.30:80"}, {"192.168.1.30 tcp/80": "hole"}),
        (
            {"egress": "internet"},
            {"every public name": "internet", "github.com tcp/22": "ssh", "gitlab.com tcp/22": "ssh"} | FETCHERS,
        ),
    ],
)
def test_outlets_are_the_places_that_take_data(keys, expected):
    assert {each.to: each.kind for each in outlets(isolated(**keys), "agent")} == expected


def test_a_model_of_ones_own_leaves_no_outlet_beyond_the_house():
    model = {"url": "http://192.168.1.30:11434/v1", "name": "qwen3"}
    guest = {"id": 210, "allow": [], "holes": ["192.168.1.30:11434"], "model": model}
    stack = stacks.isolated({"template.agents": ["opencode"], "guests.agent": guest})
    assert [(each.to, each.kind) for each in outlets(facts(stack), "agent")] == [("192.168.1.30 tcp/11434", "hole")]


def test_diff_names_the_provider_whose_key_a_guest_gains():
    before, after = isolated(allow=[], api_key=True), isolated(allow=[], api_key=["anthropic", "openai"])
    assert [change.text for change in changes(before, after)] == [
        "agent can now use the gateway's OpenAI API key",
        "agent can now send data out by api.openai.com/v1/responses",
    ]


def test_guest_without_a_gateway_can_send_anywhere_or_nowhere():
    assert [each.kind for each in outlets(facts(stacks.lan()), "agent")] == ["internet", "ssh"]
    assert outlets(facts(stacks.lan({"guests.agent.egress": "none"})), "agent") == []


def test_diff_shows_an_upload_a_budget_and_a_service():
    before = isolated(allow="ghcr.io", api_key=True)
    after = isolated(allow="ghcr.io", upload="ghcr", api_key=True, budget=9, services="writes")
    assert [change.text for change in changes(before, after)] == [
        "agent can now use the gateway's Anthropic API key, within its 9 requests a day",
        "agent can now use the service writes (GET, POST at b.example/notes, with the secret a)",
        "agent can now send data out by ghcr.io",
        "agent can now send data out by b.example/notes",
        "agent can no longer use the gateway's Anthropic API key",
    ]
