import runpy

import yaml

from agentvm import data
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh.connection import ADMIN
from agentvm.project.keys import KeyPair
from agentvm.spec import guest_machine
from tests.support.seed import seed_files
from tests.support.stacks import PUBLIC_KEY, lan


def parsed(seed):
    return {name: yaml.safe_load(content) for name, content in seed_files(seed).items()}


MACHINE = guest_machine(lan(), "agent")


def test_the_seed_gives_a_static_address():
    found = parsed(make_seed(MACHINE, PUBLIC_KEY, lan({"network.dns": "192.0.2.53"}).network.dns))
    (link,) = found["network-config"]["config"]
    assert link["mac_address"] == "02:a6:c0:a8:01:d2"
    assert link["subnets"] == [
        {"type": "static", "address": "192.168.1.210/24", "gateway": "192.168.1.1", "dns_nameservers": ["192.0.2.53"]}
    ]


def test_the_seed_holds_identity_only():
    seed = make_seed(MACHINE, PUBLIC_KEY)
    assert seed_files(seed)["user-data"].startswith("#cloud-config\n")
    found = parsed(seed)
    assert set(found) == {"meta-data", "network-config", "user-data"}
    assert set(found["user-data"]) == {"manage_etc_hosts", "ssh_pwauth", "users", "ssh_keys"}
    (user,) = found["user-data"]["users"]
    assert user["name"] == ADMIN
    assert user["ssh_authorized_keys"] == [PUBLIC_KEY]
    assert KeyPair.parse(found["user-data"]["ssh_keys"]["ed25519_private"]).public == seed.host_key


def test_each_seed_has_its_own_key_and_instance():
    one, two = make_seed(MACHINE, PUBLIC_KEY), make_seed(MACHINE, PUBLIC_KEY)
    assert one.host_key != two.host_key
    assert parsed(one)["meta-data"]["instance-id"] != parsed(two)["meta-data"]["instance-id"]


def test_a_name_that_yaml_takes_for_false_stays_a_name():
    seed = make_seed(MACHINE.model_copy(update={"name": "no"}), PUBLIC_KEY)
    assert parsed(seed)["meta-data"]["local-hostname"] == "no"


def test_the_templates_own_reader_takes_the_seed(tmp_path):
    seed, root = make_seed(MACHINE, PUBLIC_KEY), tmp_path / "root"
    for name, content in seed_files(seed).items():
        (tmp_path / name).write_text(content)
    (root / "etc").mkdir(parents=True)
    (root / "etc/hosts").write_text("127.0.0.1 localhost")
    (enabled := root / "etc/systemd/system/sysinit.target.wants/agentvm-seed.service").parent.mkdir(parents=True)
    enabled.symlink_to("../agentvm-seed.service")
    runpy.run_path(str(data.CLOUD_INIT / "template/root/usr/local/libexec/agentvm-seed.py"))["apply"](tmp_path, root)

    assert not enabled.is_symlink()
    assert (root / "etc/hosts").read_text() == "127.0.0.1 localhost\n127.0.1.1 agent\n"
    link = (root / "etc/systemd/network/06-agentvm-seed.network").read_text().split()
    assert {"MACAddress=02:a6:c0:a8:01:d2", "Address=192.168.1.210/24", "Gateway=192.168.1.1"} < set(link)
    host_key = root / "etc/ssh/ssh_host_ed25519_key"
    assert KeyPair.parse(host_key.read_text()).public == seed.host_key
    assert host_key.stat().st_mode & 0o777 == 0o600
    assert (root / "home" / ADMIN / ".ssh/authorized_keys").read_text() == f"{PUBLIC_KEY}\n"
