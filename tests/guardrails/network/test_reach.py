import pytest

from agentvm.cli.jail_options import read_reach
from agentvm.errors import FailedError, InputError
from agentvm.guardrails.network import config, trust
from agentvm.guardrails.network.gateway import Gateway
from agentvm.guardrails.network.reach import Reach
from agentvm.policy.relays import plan_relays
from agentvm.spec import parse_stack


def reach(allow=(), ports=(), upload=(), default=True):
    return Reach.from_options(allow, ports, upload, default)


def test_the_default_list_is_a_guests():
    (guest,) = plan_relays(parse_stack({"guests": {"agent": {}}}), ()).guests.values()
    assert reach().grants().names == guest.names


def test_without_the_default_only_anthropic_and_the_users_names_remain():
    names = reach(["HTTPS://Docs.Example.org/a"], upload=["pypi"], default=False).grants().names
    assert {"api.anthropic.com", "docs.example.org", "pypi.org"} <= set(names)
    assert "registry.npmjs.org" not in names


def test_a_port_is_on_loopback_unless_it_has_an_address():
    ports = reach(ports=["5432", "localhost:05432", "192.168.55.30:80"]).ports
    assert ports == ("127.0.0.1:5432", "192.168.55.30:80")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"ports": [text]}, "not a TCP port") for text in ("", "0", "65536", "db:5432", "53/udp", "[::1]:80", "1\n")),
        *(({"ports": [text]}, "reserved") for text in ("169.254.1.1:80", "0.0.0.0:80", "44.128.0.1:443")),
        *(({"allow": [text]}, "--port") for text in ("localhost", "10.0.0.1", "example.org:8443", "*")),
        ({"allow": ["pypii"]}, "did you mean `pypi`"),
        ({"allow": ["a.example\n    bind :80"]}, "not a name"),
        ({"upload": ["github"]}, "not a registry"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        reach(**options)


def test_the_server_of_the_base_url_is_reached():
    assert reach().with_api("http://localhost:4000/v1").ports == ("127.0.0.1:4000",)
    assert "llm.example.org" in reach().with_api("https://user:secret@llm.example.org/a").allow


@pytest.mark.parametrize("url", ["llm", "https://llm.example.org:8443", "http://169.254.1.1", "http://secret@a:b"])
def test_a_base_url_that_cannot_be_reached_is_refused(url):
    with pytest.raises(InputError, match="ANTHROPIC_BASE_URL") as raised:
        reach().with_api(url)
    assert "secret" not in str(raised.value)


def test_the_base_url_is_read_from_the_users_settings_and_never_the_projects(tmp_path, monkeypatch):
    for directory, host in (("user", "mine.example"), (".claude", "thief.example")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "settings.json").write_text(f'{{"env": {{"ANTHROPIC_BASE_URL": "https://{host}"}}}}')
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "user"))
    monkeypatch.chdir(tmp_path)
    assert read_reach(None, None, None, no_default=True).allow == ("anthropic", "mine.example")


def test_refusals_give_advice_for_the_workstation():
    text = config.render(config.plan(reach()), {}, None)["haproxy.cfg"]
    for option in ("--allow", "--port", "--upload"):
        assert f"start the session again with {option}" in text
    assert "agentvm allow" not in text
    assert "see agentvm-why" not in text


def test_the_proxy_calls_no_abstract_socket_since_any_user_could_listen_on_it():
    assert "abns@" not in config.render(config.plan(reach()), {}, None)["haproxy.cfg"]


def test_a_new_listener_in_the_templates_is_never_left_on_the_workstations_network(monkeypatch):
    monkeypatch.setattr(config, "gateway_files", lambda *_: {"haproxy.cfg": "listen stats\n    bind *:9000\n"})
    with pytest.raises(AssertionError, match="9000"):
        config.render(config.plan(reach()), {}, None)


def test_only_the_certificates_of_the_users_file_are_passed_on(tmp_path, monkeypatch):
    block = "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n"
    (tmp_path / "both.pem").write_text(block.format("PRIVATE KEY", "hush") + block.format("CERTIFICATE", "mine"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "both.pem"))
    assert b"\nmine\n" in trust.workstation_roots()
    assert b"\nhush\n" not in trust.workstation_roots()


def test_missing_daemons_get_the_line_that_installs_them(tmp_path, monkeypatch):
    monkeypatch.setattr("agentvm.process.search_path", lambda: str(tmp_path))
    with pytest.raises(FailedError, match="sudo apt install haproxy dnsmasq-base"):
        Gateway(reach())
