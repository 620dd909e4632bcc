import json

import pytest

from agentvm import process
from agentvm.errors import InputError
from agentvm.hosts.local import qemu
from agentvm.spec import LocalHostSpec, guest_machine, parse_stack

MACHINE = guest_machine(parse_stack({"network": {"topology": "lan"}, "guests": {"agent": {}}}), "agent")


@pytest.mark.parametrize(
    ("asked", "obstacle", "used"),
    [("auto", None, "kvm"), ("auto", "no vmx", "emulation"), ("emulation", None, "emulation"), ("kvm", None, "kvm")],
)
def test_kvm_is_used_where_it_works(monkeypatch, asked, obstacle, used):
    monkeypatch.setattr(qemu, "kvm_obstacle", lambda: obstacle)
    assert qemu.acceleration(LocalHostSpec(acceleration=asked)) == used


def test_kvm_that_was_asked_for_is_never_silently_emulated(monkeypatch):
    monkeypatch.setattr(qemu, "kvm_obstacle", lambda: "you may not open /dev/kvm")
    with pytest.raises(InputError, match="you may not open /dev/kvm"):
        qemu.acceleration(LocalHostSpec(acceleration="kvm"))


def test_guest_on_a_real_processor_keeps_its_mitigations():
    command = " ".join(qemu.command(MACHINE, "kvm", own_kernel=True))
    assert "-cpu host" in command
    assert "mitigations=off" not in command


def nesting_features(processor):
    """Return the virtualisation features that a real, paused QEMU gives this processor."""
    requests = [{"execute": "qmp_capabilities"}]
    for name in ("vmx", "svm"):
        requests.append(
            {"execute": "qom-get", "arguments": {"path": "/machine/unattached/device[0]", "property": name}}
        )
    command = [qemu.PROGRAM, "-nodefaults", "-display", "none", "-S", "-qmp", "stdio", "-cpu", processor]
    result = process.run(command, stdin="".join(map(json.dumps, [*requests, {"execute": "quit"}])).encode(), timeout=60)
    replies = [reply["return"] for reply in map(json.loads, result.stdout.splitlines()) if "return" in reply]
    return {name for name, present in zip(("vmx", "svm"), replies[1:3], strict=True) if present}


def test_guest_on_a_real_processor_cannot_nest():
    """QEMU's `max` stands in for a real processor: it has AMD's virtualisation, and needs no KVM."""
    command = qemu.command(MACHINE, "kvm", own_kernel=True)
    assert nesting_features("max") == {"svm"}
    assert nesting_features(command[command.index("-cpu") + 1].replace("host", "max")) == set()


def test_only_an_image_that_boots_by_firmware_has_a_screen():
    assert qemu.SCREEN in qemu.command(MACHINE, "emulation", own_kernel=False)
    assert qemu.SCREEN not in qemu.command(MACHINE, "emulation", own_kernel=True)
