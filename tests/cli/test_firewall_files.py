"""`firewall explain` and `firewall audit` on .fw files."""

import json

import pytest

from tests.policy.samples import SOUND, VECTORS

FILES = ("--cluster", "cluster.fw", "--guest", "guest.fw")
VECTOR = VECTORS[0]


@pytest.fixture(autouse=True)
def _files(tmp_path):
    (tmp_path / "cluster.fw").write_text(VECTOR["cluster_fw"])
    (tmp_path / "guest.fw").write_text(VECTOR["guest_fw"])
    (tmp_path / "packets.json").write_text(json.dumps(VECTOR["packets"]))
    (tmp_path / "odd.json").write_text('[{"direction": "up"}]')


def test_explain_gives_each_verdict_in_order(cli):
    result = cli("firewall", "explain", *FILES, "--net0", VECTOR["net0"], "--packets", "packets.json", "--json")
    answers = json.loads(result.out)
    assert [each["verdict"] for each in answers] == [each["verdict"] for each in VECTOR["packets"]]
    assert answers[0]["file"] == "guest"
    assert answers[0]["line"] == 8


def test_audit_passes_a_sound_file_and_fails_it_with_crlf(cli, tmp_path):
    (tmp_path / "guest.fw").write_text(SOUND)
    result = cli("firewall", "audit", *FILES, "--json")
    assert result.status == 0
    assert json.loads(result.out)["findings"] == []
    (tmp_path / "guest.fw").write_text(SOUND, newline="\r\n")
    result = cli("firewall", "audit", *FILES)
    assert result.status == 1
    assert "wholly unfiltered" in result.out
    assert "CRLF" in result.out
    assert "from the guest to 192.168.1.10 gets through" in result.out
    assert "fix: convert" in result.out
    assert "in guest.fw, save it as UTF-8, with LF line ends" in result.out


def test_audit_of_one_file_names_the_line_and_the_change(cli, tmp_path):
    (tmp_path / "210.fw").write_text(SOUND.replace("[RULES]", "[RULES]\nOUT DROP -dst 203.0.113.0/24"))
    number = SOUND.splitlines().index("[RULES]") + 2
    result = cli("firewall", "audit", "210.fw")
    assert result.status == 1
    assert result.out.splitlines()[1:3] == [
        f"    210.fw:{number}: OUT DROP -dst 203.0.113.0/24",
        "    example: tcp/53 from the guest to 203.0.113.53 gets through",
    ]
    assert f"replace line {number} with:\n        OUT DROP -dest 203.0.113.0/24\n" in result.out
    assert "checked: the example is then dropped" in result.out
    assert "assumed to have one NIC" in result.out
    [finding] = json.loads(cli("firewall", "audit", "210.fw", "--json").out)["findings"]
    edit = {"action": "replace", "file": "guest", "line": number, "lines": ["OUT DROP -dest 203.0.113.0/24"]}
    assert finding["remedy"] == {"edits": [edit], "cautions": [], "verdict": "DROP"}


def test_audit_shows_a_change_once_although_it_ends_several_findings(cli, tmp_path):
    (tmp_path / "guest.fw").write_text("[OPTIONS]\nenable: 1\n")
    out = cli("firewall", "audit", *FILES).out
    assert out.count("        [IPSET ipfilter-net0]\n") == 1
    assert "the change for [forged-source] above does this" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("audit", "--cluster", "cluster.fw", "--guest", "absent.fw"), "cannot read"),
        (("audit", "--cluster", "/dev/zero", "--guest", "guest.fw"), "larger than 1 MiB"),
        (("audit", "guest.fw", *FILES), "both a file and --guest"),
        (("audit", "elsewhere/210.fw"), "--cluster is missing"),
        (("audit", *FILES, "--net0", "virtio=nonsense"), "not a MAC"),
        (("explain", *FILES, "--packets", "guest.fw"), "not JSON"),
        (("explain", *FILES, "--packets", "odd.json"), "packet 1: `direction`"),
    ],
)
def test_bad_input_has_a_cause_and_a_fix(cli, arguments, cause):
    result = cli("firewall", *arguments)
    assert result.status == 2
    assert cause in result.err
    assert "fix: " in result.err
