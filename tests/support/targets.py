"""Which tests `make test` leaves to `make test-system`: those that need Pulumi, daemons, namespaces or a wheel."""

OTHER_TARGETS = ("vm", "plugin", "claude", "faults", "node", "work")

# Each is the start of a test's id: a directory, a file, or one test. A test can also carry the marker `system` itself.
SYSTEM = (
    # The Pulumi CLI
    "tests/hosts/proxmox/test_one_cycle.py::test_up",
    "tests/hosts/proxmox/test_recovery.py",
    "tests/cli/test_status.py",
    "tests/spec/test_pulumi.py",
    "tests/operations/test_uninstall.py",
    # The gateway's daemons, sshd, a git server, and the guest's job runner
    "tests/operations/computers/",
    "tests/docs/test_daily.py",
    "tests/gateway/",
    "tests/work/test_deploy_keys.py",
    "tests/work/runs/",
    "tests/operations/test_all_stacks.py",
    "tests/operations/test_discard.py",
    "tests/operations/test_power.py",
    "tests/operations/test_mount.py",
    "tests/guest/test_ports.py",
    # Real git on both sides, and a Python that passes for macOS's
    "tests/work/code/",
    "tests/work/review/",
    "tests/macos/",
    # Namespaces, nftables, QEMU and bubblewrap
    "tests/guest/home/test_install.py",
    "tests/guest/jobs/",
    "tests/hosts/local/",
    "tests/docs/test_proxmox_examples.py",
    "tests/guardrails/container/test_container.py",
    "tests/guardrails/jail/",
    "tests/guardrails/network/test_gateway.py",
    "tests/operations/test_snapshots.py",
    # A wheel
    "tests/test_installed.py",
)

NO_PULUMI = "the Pulumi CLI is not installed"


def is_system_test(item):
    if any(item.get_closest_marker(name) for name in OTHER_TARGETS):
        return False
    skips_without_pulumi = any(mark.kwargs.get("reason") == NO_PULUMI for mark in item.iter_markers("skipif"))
    return skips_without_pulumi or item.nodeid.startswith(SYSTEM)
