"""Helpers that several tests of the real plugin share."""

from tests.support.pve.project import GUEST

OUR_USER_AGENT = "python"  # The user agent of agentvm's requests contains this, and the plugin's does not.


def uuid(pve, vmid=GUEST):
    return pve.vm(vmid).config["smbios1"]


def starts(pve, vmid=GUEST):
    return [request for request in pve.writes if request.path.endswith(f"/{vmid}/status/start")]


def assert_each_start_was_confirmed(pve, vmid=GUEST):
    """Assert that between the last firewall change and each start, the rules were read back and a cycle passed."""
    assert starts(pve, vmid)
    for start in starts(pve, vmid):
        earlier = [request for request in pve.log if request.time < start.time]
        changed = max(request.time for request in earlier if request.is_write and f"/{vmid}/firewall" in request.path)
        read = {request.path for request in earlier if request.time > changed and OUR_USER_AGENT in request.user_agent}
        vm = f"/nodes/{pve.node}/qemu/{vmid}"
        assert {"/cluster/firewall/options", f"{vm}/pending", f"{vm}/firewall/options", f"{vm}/firewall/rules"} <= read
        assert start.time - changed > pve.firewall_period
        assert OUR_USER_AGENT in start.user_agent
