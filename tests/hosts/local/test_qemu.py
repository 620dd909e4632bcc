import pytest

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
