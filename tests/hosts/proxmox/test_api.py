import socket
import ssl

import pytest

from agentvm.errors import InputError, UnreachableError
from agentvm.hosts.proxmox import api as api_module
from agentvm.hosts.proxmox.api import Api, ApiError
from tests.support.pve import serve


@pytest.fixture
def api(lab):
    return lab.deployment().host.api


@pytest.mark.parametrize("pve", [{"old_ca": True}], indirect=True)
def test_an_old_ca_is_trusted_once_pinned(api):
    assert api.get("/version")["version"]


def test_only_the_pinned_ca_is_trusted(pve, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pve.ca_file))
    with serve() as other:
        for ca_file, fix in ((None, "--ca-file"), (other.ca_file, "agentvm trust")):
            with pytest.raises(InputError, match=f"(?s)is not trusted.*{fix}"):
                Api(pve.endpoint, pve.token, ca_file).get("/version")
    assert pve.log == []


@pytest.mark.parametrize("pve", [{"names": ("pve1",)}], indirect=True)
def test_the_certificate_must_name_the_endpoint(api):
    with pytest.raises(InputError, match="a name or address that it lists"):
        api.get("/version")


def test_plain_pulumi_gets_the_pinned_ca_beside_the_system_roots(lab):
    bundle = lab.deployment().host.engine_variables()["SSL_CERT_FILE"]
    subjects = [str(ca["subject"]) for ca in ssl.create_default_context(cafile=bundle).get_ca_certs()]
    assert sum("PVE Cluster Manager CA" in subject for subject in subjects) == 1
    assert len(subjects) > 1


@pytest.mark.parametrize("token", ["hunter2", "root@pam=hunter2", "root@pam!a=hunter2\nX-Other: 1", "a@pve!b=hunter2"])
def test_a_bad_token_is_never_quoted(pve, token):
    with pytest.raises((InputError, ApiError), match="PROXMOX_VE_API_TOKEN") as refusal:
        Api(pve.endpoint, token, pve.ca_file).get("/version")
    assert "hunter2" not in str(refusal.value)


def test_no_token_at_all_says_where_one_goes(lab, monkeypatch):
    monkeypatch.delenv("PROXMOX_VE_API_TOKEN")
    with pytest.raises(InputError, match="no API token"):
        lab.deployment().host.site_ranges()


def test_a_missing_privilege_is_named(pve):
    token = pve.pveum(["pveum user add few@pve", "pveum user token add few@pve t --privsep 0"])
    with pytest.raises(ApiError, match=r"few@pve!t lacks Sys\.Modify on /\n"):
        Api(pve.endpoint, token, pve.ca_file).put("/cluster/firewall/options", enable=1)


def test_an_answer_is_understood_behind_a_proxy_that_rewrites_the_status_line(lab, pve):
    pve.behind_proxy = True
    host = lab.deployment().host
    assert host.node.own_vm_unless_free(100, "guests.agent.id") is None
    pve.inject("lock", write=1)
    host.api.post("/nodes/pve1/qemu", vmid=100)
    assert [write.reason for write in pve.writes] == ["Internal Server Error", "OK"]


def test_the_environments_proxy_is_used_and_named_unless_the_node_is_exempt(lab, pve, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere.example")
        with pytest.raises(UnreachableError, match=r"add 127\.0\.0\.1 to NO_PROXY"):
            lab.deployment().host.api.get("/version")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert lab.deployment().host.api.get("/version")


def test_a_read_is_retried(api, pve):
    fault = pve.inject("5xx", method="GET", times=2)
    assert api.get("/version")
    assert len(fault.hits) == 2


def test_a_write_is_retried_after_a_lock(api, pve):
    pve.inject("lock", write=1)
    api.post("/nodes/pve1/qemu", vmid=100)
    assert [write.status for write in pve.writes] == [500, 200]


@pytest.mark.parametrize("kind", ["5xx", "task", "timeout"])
def test_a_write_that_may_have_happened_is_not_repeated(lab, pve, kind, monkeypatch):
    monkeypatch.setattr(api_module, "TIMEOUTS", (5, 0.5))
    pve.inject(kind, write=1, after=True)
    with pytest.raises(UnreachableError if kind == "timeout" else ApiError):
        lab.deployment().host.api.post("/nodes/pve1/qemu", vmid=100)
    assert len(pve.writes) == 1


def test_a_write_returns_when_its_task_has_ended(api, pve):
    pve.time_scale = 0.1
    api.post("/nodes/pve1/qemu", vmid=100)
    assert api.get("/nodes/pve1/qemu/100/config").get("lock") is None


def test_a_task_with_warnings_has_succeeded(api, monkeypatch):
    outcomes = ["ERROR", "WARNINGS: 2"]
    monkeypatch.setattr(api, "get", lambda path: {"status": "stopped", "exitstatus": outcomes.pop()})
    monkeypatch.setattr(api, "task_log", lambda upid: [])
    upid = "UPID:pve1:1:2:3:qmstart:100:a@pve!b:"
    api.await_task(upid)
    with pytest.raises(ApiError, match="`qmstart 100` on pve1 failed"):
        api.await_task(upid)
