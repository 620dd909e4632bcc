"""Every API call of `agentvm rebuild`, ours and the plugin's. tests/hosts/proxmox/test_calls.py needs no plugin."""

from ipaddress import IPv4Address

import pytest

from agentvm.hosts.proxmox import route
from tests.plugin.helpers import OUR_USER_AGENT, assert_each_start_was_confirmed, uuid
from tests.support.pve import tokens
from tests.support.pve.calls import profile, without_repeated_polls

pytestmark = pytest.mark.plugin

# The goal of 100 calls in all is missed: see docs/performance.md. These are today's counts, which must not grow.
# After plain Pulumi, or an edit of the stack, a rebuild needs a preview as well.
OURS, PLUGINS = {"pulumi": 196, "agentvm": 164}, {"pulumi": 79, "agentvm": 77}


@pytest.mark.parametrize("last_up", OURS)
def test_the_calls_of_rebuilding_an_isolated_guest(cli, project, pve, monkeypatch, tmp_path, last_up):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(route, "own_address", lambda _: IPv4Address("192.0.2.20"))
    tokens.confine(project, monkeypatch)
    project.isolate()
    if last_up == "pulumi":
        project.up()
    else:
        assert (made := cli("up", "--yes", "--no-verify")).status == 0, made
    first, earlier = uuid(pve), len(pve.log)

    result = cli("rebuild", "agent")

    assert result.status == 0, result.out + result.err
    assert uuid(pve) != first
    assert_each_start_was_confirmed(pve)
    assert [each.params["full"] for each in pve.log[earlier:] if each.path.endswith("/clone")] == ["0"]
    ours = without_repeated_polls(each for each in pve.log[earlier:] if OUR_USER_AGENT in each.user_agent)
    plugins = without_repeated_polls(each for each in pve.log[earlier:] if OUR_USER_AGENT not in each.user_agent)
    assert len(plugins) <= PLUGINS[last_up], profile(plugins)
    assert len(ours) <= OURS[last_up], profile(ours)
