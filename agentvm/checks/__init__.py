"""The testinfra suite that `agentvm verify` runs against live guests.

In a project directory, `pytest --pyargs agentvm.checks` runs it too, and reports inconclusive checks as skipped.

A "blocked" result needs an observer outside the guest: decoys on the local host, raw sockets on the gateway, a listener
on the workstation, or the gateway's log. Test uploads are marked as rehearsals, which the gateway judges and then
answers itself. The search for secrets is made on the workstation, so that they are not sent. No check probes a cloud
metadata address.
"""

GUEST_VARIABLE = "AGENTVM_GUEST"
EXTRAS_VARIABLE = "AGENTVM_CHECKS"  # A comma-separated list of `full` and `online`.

PROMISES = {
    1: "A guest reaches nothing local",
    2: "Only the declared workstations reach a guest",
    3: "A guest reaches only listed names, and no other leaves in a query",
    4: "A guest never runs unfiltered",
    5: "Nothing of the workstation's is in a guest",
    9: "A guest writes to no registry or service unasked",
}
