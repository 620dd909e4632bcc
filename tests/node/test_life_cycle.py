"""The whole life cycle on a real node, which afterwards has to be as it was."""

import os

import pytest

from tests.node import inventory

pytestmark = pytest.mark.node

FIREWALL_OPTIONS = "/cluster/firewall/options"
# This is read on import, before a fixture hides the user's variables from the tests.
SETUP_TOKEN = {name: value for name, value in os.environ.items() if name == "AGENTVM_SETUP_TOKEN"}


def assert_verified(owner):
    found = owner.json_of("verify")
    for check in found["checks"]:
        print(f"    {check['result']:8}{check['evidence'] or '':9}{check['name']}  {check['detail']}")
    assert [check for check in found["checks"] if check["result"] != "pass"] == []
    assert {check["promise"] for check in found["checks"]} >= {1, 2, 4, 5}


@pytest.mark.parametrize("topology", ["isolated", "lan"])
def test_the_life_cycle_leaves_the_node_as_it_was(owner):
    deployment = owner.deployment
    api, stack = deployment.host.api, deployment.stack
    before = inventory.take(api, stack.host.node)
    guest = f"/nodes/{stack.host.node}/qemu/{stack.guests['agent'].id}/config"

    owner.agentvm("setup")
    owner.agentvm("doctor", **SETUP_TOKEN)
    owner.pulumi("up", "--yes", **SETUP_TOKEN)  # Until the last step, the main token must be enough.
    assert_verified(owner)
    first = api.get(guest)["smbios1"]
    owner.pulumi("preview", "--expect-no-changes")

    owner.agentvm("exec", "--", "touch", ".since-base")
    owner.agentvm("rollback", "base", "--force")
    owner.agentvm("exec", "--", "test", "!", "-e", ".since-base")

    owner.pulumi("destroy", "--yes")
    owner.pulumi("up", "--yes")
    assert api.get(guest)["smbios1"] != first
    owner.agentvm("status")

    owner.agentvm("down", "--all", "--force", **SETUP_TOKEN)
    after = inventory.take(api, stack.host.node)
    # Only what `down --all` lists as manual steps may be left.
    if stack.host.enable_firewall and not before[FIREWALL_OPTIONS].get("enable"):
        assert after.pop(FIREWALL_OPTIONS) == {"policy_in": "ACCEPT"} | before.pop(FIREWALL_OPTIONS) | {"enable": 1}
    network = f"/nodes/{stack.host.node}/network"
    if stack.network.isolated and not SETUP_TOKEN:
        after[network] = [link for link in after[network] if link["iface"] != stack.network.inner_bridge]
    assert after == before
