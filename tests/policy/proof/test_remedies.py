"""The edits that the audit suggests, made as a reader of its JSON would make them, and judged by the evaluator."""

import random
from ipaddress import ip_address

import pytest

from agentvm.policy.evaluator import ENABLED_CLUSTER, Packet, compile_firewall, evaluate
from agentvm.policy.proof import audit, remedies
from tests.policy.evaluator.random_input import NIC, corrupt, random_files, random_packet
from tests.policy.proof.test_audit import COMMON_MISTAKES
from tests.policy.samples import SOUND


def files_of(guest, cluster=ENABLED_CLUSTER, net0=NIC):
    return {"cluster": cluster, "guest": guest, "net0": net0}


def findings_of(files):
    return audit(files["cluster"], files["guest"], {"net0": files["net0"]}).findings


def compiled(files):
    return compile_firewall(files["cluster"], files["guest"], {"net0": files["net0"]})


def follow(files, finding):
    """Make the edits from the last line up, without the audit's own code for that."""
    files = dict(files)
    for edit in sorted(finding.as_json()["remedy"]["edits"], key=lambda edit: -(edit["line"] or 0)):
        text, new, number = files[edit["file"]], edit["lines"], edit["line"]
        lines = text.split("\n")
        match edit["action"]:
            case "resave":
                lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
            case "append":
                lines += new
            case "insert-above":
                lines[number - 1 : number - 1] = new
            case "insert-below":
                lines[number:number] = new
            case "replace" | "delete":
                lines[number - 1 : number] = new
        files[edit["file"]] = "\n".join(lines)
    return files


@pytest.mark.parametrize(
    "files",
    [
        files_of(COMMON_MISTAKES),
        files_of(COMMON_MISTAKES.replace("\n", "\r")),
        files_of("", cluster="", net0="virtio,bridge=vmbr0,firewall=0"),
        files_of("\ufeff" + COMMON_MISTAKES.replace("\n", "\r\n")),
        files_of(
            "[OPTIONS] # mine\nenable: true\npolicy_in: ACCEPT\nmacfilter: 0\n[RULES]\nIN SSH(ACCEPT)\nOUT ACCEPT"
        ),
        files_of(SOUND.replace("192.168.1.210", "192.168.1.0/24"), ENABLED_CLUSTER + "ebtables: 0\n"),
        files_of(SOUND.replace("192.168.1.210", "dc/me"), ENABLED_CLUSTER + "[ALIASES]\nme 192.168.1.210\n"),
        files_of(SOUND.replace("OUT REJECT", "GROUP web"), ENABLED_CLUSTER + "[group web]\nOUT HTTP(ACCEPT)\n"),
    ],
)
def test_following_the_advice_ends_in_a_clean_audit(files):
    assert findings_of(files)
    for _ in range(20):
        if not (findings := findings_of(files)):
            break
        files = follow(files, findings[0])
    assert findings == ()


def test_closing_the_local_network_keeps_the_internet_and_the_resolver():
    files = files_of(COMMON_MISTAKES)
    nic = compiled(follow(files, findings_of(files)[0])).nics["net0"]

    def verdict(address, protocol, port):
        return evaluate(nic, Packet("out", ip_address("192.168.1.210"), ip_address(address), protocol, port)).verdict

    assert verdict("100.100.100.100", 6, 443) == "DROP"
    assert verdict("203.0.113.9", 6, 443) == "ACCEPT"
    assert verdict("192.168.1.1", 17, 53) == "ACCEPT"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("OUT REJECT -dst 10.1.0.0/16 # café", ["OUT REJECT -dest 10.1.0.0/16 # café"]),
        ("out deny  -dest  10.1.0.9/16", ["OUT DROP -dest 10.1.0.0/16"]),
        ("OUT DROP \u2013dest\xa010.1.0.1", ["OUT DROP -dest 10.1.0.1"]),
        ("OUT DROP -dest 10.0.0.0/8, fc00::/7", ["OUT DROP -dest 10.0.0.0/8", "OUT DROP -dest fc00::/7"]),
        ("OUT DROP -p TCP --port 80-90", ["OUT DROP -p tcp -dport 80:90"]),
        ("OUT DROP -dport 25", ["OUT DROP -dport 25 -p tcp", "OUT DROP -dport 25 -p udp"]),
        ("OUT DROP -p tcp -dport 25 -dport 587", ["OUT DROP -p tcp -dport 25,587"]),
        ("OUT DROP -dest +guest/Forges", ["OUT DROP -dest +guest/forges"]),
        ("OUT SMTP(drop)", ["OUT SMTP(DROP)"]),
        ("[OPTIONS]\nradv: no # quiet", ["# quiet", "radv: 0"]),
        ("[ALIASES]\nnas  192.168.1.5", ["nas 192.168.1.5"]),
        ("[IPSET all]\n0.0.0.0/0", ["0.0.0.0/1", "128.0.0.0/1"]),
        ("OUT ACCEPT -dst 203.0.113.1", None),
        ("OUT DROP -dest +absent", None),
        ("OUT DROP -p tcp -dport 0", None),
        ("[OPTIONS]\ndhcp: yes", None),
    ],
)
def test_a_faulty_line_is_respelled_only_if_that_is_valid_and_opens_nothing(written, meant):
    [finding] = findings_of(files_of(SOUND + written + "\n"))
    assert (finding.remedy and finding.remedy.edits[0].new_text) == meant


def test_pinning_one_nic_does_not_cut_off_another():
    findings = audit(ENABLED_CLUSTER, COMMON_MISTAKES, {"net0": NIC, "net1": NIC}).findings
    pinned = next(each for each in findings if each.kind == "forged-arp" and each.nic == "net1")
    assert [edit.new for edit in pinned.remedy.edits] == [("[IPSET ipfilter-net1]", "192.0.2.10")]


def test_past_the_limit_a_finding_has_advice_but_no_unchecked_edit(monkeypatch):
    monkeypatch.setattr(remedies, "MAX_TRIALS", 1)
    first, second, *_ = findings_of(files_of(COMMON_MISTAKES))
    assert first.remedy
    assert second.remedy is None
    assert second.fix


def check_random_files(seed):
    """Check every remedy for a pair of random files, and return the kinds of finding that had one."""
    rng = random.Random(seed)
    cluster, guest = (corrupt(rng, text) if seed % 2 else text for text in random_files(rng))
    files = files_of(guest, cluster)
    before, remedied = compiled(files).nics["net0"], [each for each in findings_of(files) if each.remedy]
    samples = [random_packet(rng) for _ in range(60)]
    for finding in remedied:
        after = compiled(follow(files, finding))
        nic, written = after.nics["net0"], {text for edit in finding.remedy.edits for text in edit.new_text}
        assert not written & {problem.line.text for problem in after.problems}
        assert evaluate(nic, finding.packet).verdict == finding.remedy.decision.verdict
        for packet in samples:
            passes = evaluate(nic, packet).verdict in ("ACCEPT", "unknown")
            if evaluate(before, packet).verdict in ("DROP", "REJECT"):
                assert not passes
            is_in_finding = packet.direction == finding.packet.direction and packet in finding.traffic
            if is_in_finding and not (finding.kind == "inbound" and packet.dport == 22):
                assert not passes
    return {finding.kind for finding in remedied}


def test_random_remedies_are_valid_close_what_they_say_and_open_nothing():
    kinds = set().union(*map(check_random_files, range(24)))
    assert kinds >= {"local-reach", "inbound", "open-policy", "skipped-line", "forged-source", "dhcp", "unfiltered"}
