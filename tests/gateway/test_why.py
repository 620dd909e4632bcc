"""`agentvm-why`, run as a guest runs it, against the real gateway."""

import json
import sys

import pytest

from agentvm import data
from agentvm.policy.relays import relayed_urls
from agentvm.spec import slots
from tests.support.gateway import GUESTS
from tests.support.standins.internet import FORGE, LAN_SERVER, WEB


@pytest.fixture(scope="module")
def why(running):
    running.apply(
        GUESTS | {"agent": GUESTS["agent"] | {"allow": [*GUESTS["agent"]["allow"], "npm"], "services": ["packages"]}}
    )
    for name, address in (("inside.wild.example", LAN_SERVER), ("github.com", FORGE), ("gitlab.com", WEB)):
        running.internet.site(name, address)
    settings = running.directory / "network.json"
    source = (
        (data.CLOUD_INIT / "guest/why/agentvm_why.py").read_text().replace("/etc/agentvm/network.json", str(settings))
    )

    def ask(question, egress="allowlist", gateway=str(slots.WEB)):
        settings.write_text(
            json.dumps({"guest": "agent", "egress": egress, "gateway": gateway, "relayed": relayed_urls(["openai"])})
        )
        return running.run(sys.executable, "-I", "-S", "-c", source, *question.split())

    yield ask
    running.apply(GUESTS)


@pytest.mark.parametrize(
    ("question", "status", "said"),
    [
        ("listed.example", 0, "listed.example is allowed"),
        ("https://Unlisted.Example./a?b", 1, "agentvm allow --guest agent unlisted.example"),
        ("typo.wild.example", 1, "has no IPv4 address"),
        ("inside.wild.example", 1, "guests.agent.holes"),
        ("listed.example:5432", 1, "only on ports 443 and 80"),
        (f"{LAN_SERVER}:11434", 0, "a declared hole"),
        (f"{LAN_SERVER}:11435", 1, "guests.agent.holes"),
        ("git@github.com:me/app.git", 0, "github.com is allowed"),
        ("gitlab.com:22", 1, "agentvm forges refresh"),
        ("listed.example:22", 1, "network.forges"),
        ("registry.npmjs.org", 0, "by the rule npm"),
        ("put https://registry.npmjs.org/a", 1, "add npm to guests.agent.upload"),
        ("https://packages.example/npm/a", 0, "by the rule services.packages"),
        ("https://packages.example/admin", 1, "does not cover this request"),
        ("api.openai.com", 1, f"API key to model calls that are sent to {slots.RELAY}/v1/responses"),
        ("", 2, "usage:"),
        ("listed.example:http", 2, "usage:"),
        ("--help", 0, "usage:"),
    ],
)
def test_it_says_why_and_what_to_ask_for_and_calls_nobody(bench, why, question, status, said):
    answer = why(question)
    assert said in answer.stdout
    assert answer.returncode == status
    assert bench.internet.callers == []


def test_a_question_that_sends_a_name_to_the_resolver_is_logged(bench, why):
    bench.internet.site("data.wild.example")
    assert why("data.wild.example").returncode == 0
    assert "data.wild.example" in bench.internet.queries
    assert bench.logs("agent", "http", "data.wild.example", "allowed")


@pytest.mark.parametrize(
    ("question", "egress", "gateway", "said"),
    [
        ("example.org", "internet", None, "HTTPS is open"),
        ("http://example.org", "internet", None, "Use HTTPS"),
        ("192.168.1.1", "internet", None, "local network"),
        ("example.org", "none", None, "no network"),
        ("example.org", "none", str(slots.WEB), "only its holes"),
    ],
)
def test_it_answers_where_there_is_no_gateway_to_ask(why, question, egress, gateway, said):
    assert said in why(question, egress, gateway).stdout
