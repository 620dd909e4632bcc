import pytest

from agentvm.spec import names
from tests.support.stacks import isolated, refusal


def allowed(*entries):
    return isolated({"guests.agent.allow": list(entries)}).guests["agent"].allow


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("Example.COM.", "example.com"),
        ("https://Example.com/a/path?x=1", "example.com"),
        ("http://user@example.com:80", "example.com"),
        ("example.com:443", "example.com"),
        ("git@github.com:owner/repo.git", "github.com"),
        ("ssh://git@gitlab.com:22/owner/repo", "gitlab.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("*.Bücher.example.", "*.xn--bcher-kva.example"),
        ("https://*.example.org/", "*.example.org"),
        ("*.example.co.uk", "*.example.co.uk"),
        ("someone.github.io", "someone.github.io"),
        ("PyPI", "pypi"),
        (".Example.NET.", ".example.net"),
        (".Bücher.example", ".xn--bcher-kva.example"),
        ("*.mine.s3.amazonaws.com", "*.mine.s3.amazonaws.com"),
        (".someone.github.io", ".someone.github.io"),
        ("*.city.kobe.jp", "*.city.kobe.jp"),
        ("storage.googleapis.com", "storage.googleapis.com"),
    ],
)
def test_entry_has_one_spelling(typed, read):
    assert allowed(typed, read) == (read,)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("203.0.113.7", "is an address"),
        ("https://203.0.113.7:8443/", "is an address"),
        ("[2001:db8::1]", "is an address"),
        ("2130706433", "is an address"),
        ("0x7f.1", "not a well-formed name"),
        ("*", "would allow every name"),
        ("*.", "would allow every name"),
        ("*.com", "public suffix"),
        ("*.co.uk", "public suffix"),
        ("*.github.io", "public suffix"),
        ("*example.com", "not a wildcard"),
        ("a.*.example.com", "not a well-formed name"),
        ("*.*.example.com", "not a well-formed name"),
        ("..example.com", "not a well-formed name"),
        (".*.example.com", "not a well-formed name"),
        (".203.0.113.7", "is an address"),
        (".", "would allow every name"),
        (".com", "public suffix"),
        (".github.io", "public suffix"),
        ("*.amazonaws.com", "s3.amazonaws.com"),
        (".amazonaws.com", "s3.amazonaws.com"),
        ("*.eu-west-1.amazonaws.com", "public suffix"),
        ("*.compute.amazonaws.com", "public suffix"),
        ("*.core.windows.net", "public suffix"),
        ("*.storage.googleapis.com", "public suffix"),
        ("*.cloudflarestorage.com", "r2.cloudflarestorage.com"),
        ("*.公司.cn", "public suffix"),
        ("defaults", "did you mean `default`?"),
        ("a..example.com", "not a well-formed name"),
        ("-a.example.com", "not a well-formed name"),
        ("a" * 64 + ".example", "not a well-formed name"),
        ("example.com:8443", "port 8443"),
        ("pipy", "neither a preset nor a name"),
    ],
)
def test_entry_is_refused(typed, cause):
    message = refusal(allowed, typed)
    assert message.startswith("guests.agent.allow.0: ")
    assert cause in message


def test_overlaps_are_dropped_and_a_wildcard_leaves_out_its_own_name():
    entries = ["a.example.org", "*.b.example.org", "*.example.org", "example.org", "notexample.org", "pypi.org", "pypi"]
    assert names.expand(entries) == (
        "*.example.org",
        "example.org",
        "files.pythonhosted.org",
        "notexample.org",
        "pypi.org",
        "upload.pypi.org",
    )


def test_default_is_the_list_of_a_guest_with_no_allow_key():
    unset = isolated().guests["agent"].allow
    assert allowed("Default", "npm", "example.org") == (*unset, "example.org")
    assert names.expand(["default"]) == names.expand(unset)
    assert names.entries_allowing(["default"], "pypi.org") == ["default"]
    assert names.entries_allowing(["default"], "github.com") == []


def test_a_dotted_entry_expands_to_the_name_and_a_wildcard():
    assert names.expand([".example.net", "a.example.net", ".b.example.net"]) == ("*.example.net", "example.net")


@pytest.mark.parametrize(
    ("name", "is_allowed"),
    [("example.net", True), ("a.b.example.net", True), ("notexample.net", False), ("example.net.example", False)],
)
def test_a_dotted_entry_allows_the_name_and_all_below_it(name, is_allowed):
    assert bool(names.entries_allowing([".example.net"], name)) == is_allowed


def test_no_preset_has_a_wildcard_or_a_shared_object_store():
    shared = (".googleapis.com", ".amazonaws.com", ".windows.net")
    listed = names.expand(names.presets())
    assert [name for name in listed if name.startswith("*") or name.endswith(shared)] == []


def test_only_the_github_preset_opens_github():
    assert names.entries_allowing(names.keywords(), "github.com") == ["github"]


def test_every_preset_holds_names_that_a_user_could_have_typed():
    others = "ghcr github gitlab gradle maven nuget playwright quay rubygems"
    assert set(names.presets()) == {*names.DEFAULT_ALLOW, "openai", *others.split()}
    for entries in names.presets().values():
        assert entries
        assert tuple(map(names.normalise_allow_entry, entries)) == entries


def test_default_list_has_claude_code_and_packages_but_no_forge():
    default = names.expand(isolated().guests["agent"].allow)
    assert {"api.anthropic.com", "registry.npmjs.org", "pypi.org", "deb.debian.org"} <= set(default)
    assert "github.com" not in default
    assert allowed() == ()


@pytest.mark.parametrize("typed", ["192.168.1.30:11434", "http://192.168.1.30:11434/v1", "tcp://192.168.1.30:11434"])
def test_hole_is_an_address_and_a_port(typed):
    assert isolated({"guests.agent.holes": typed}).guests["agent"].holes == ("192.168.1.30:11434",)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("192.168.1.30", "not one address and TCP port"),
        ("192.168.1.0/24:80", "not one address and TCP port"),
        ("192.168.1.30:65536", "not one address and TCP port"),
        ("192.168.1.30:53/udp", "not one address and TCP port"),
        ("nas.example:80", "not one address and TCP port"),
        ("127.0.0.1:80", "cannot be a machine's address"),
        ("192.168.1.10:8006", "is on the hypervisor"),
        ("192.168.1.200:22", "the gateway"),
        ("198.19.2.2:22", "the gateway"),
        ("169.254.1.1:80", "link-local"),
    ],
)
def test_hole_is_refused(typed, cause):
    assert cause in refusal(isolated, {"guests.agent.holes": typed})
