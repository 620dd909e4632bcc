"""What a job can see of dev and of other jobs, and what it leaves behind."""

import pytest

from agentvm.waiting import eventually
from agentvm.work.runs.queue import COMMAND
from tests.guest.jobs.machine import AS_DEV

LISTEN = """
import signal, socket
kept = [socket.create_server(place) for place in (("127.0.0.1", 8001), ("0.0.0.0", 8002))]
kept.append(socket.create_server("\\0private", family=socket.AF_UNIX))
signal.pause()
"""


def connect(host, port):
    return f"timeout 5 bash -c ': </dev/tcp/{host}/{port}' && echo yes"


# Each prints something for dev.
DEVS = {
    "home": "cat /home/dev/private",
    "tmp": "cat /tmp/private",
    "var-tmp": "cat /var/tmp/private",
    "shm": "cat /dev/shm/private",
    "processes": "pgrep -f 'signal[.]pause'",
    "abstract": """python3 -Sc 'import socket; socket.socket(socket.AF_UNIX).connect("\\0private")' && echo yes""",
    "loopback": connect("127.0.0.1", 8001),
    "any-address": connect("192.0.2.1", 8002),
    "audit-log": "cat /var/log/agentvm/tools.jsonl",
}
# Each prints something for root.
OTHERS = {
    "homes": "cat /var/lib/agentvm-homes/*/home/left",
    "cache": "ls /var/cache/agentvm-jobs",
    "results": "ls /var/lib/agentvm-jobs",
}
LEFTOVERS = {
    **{place: f"ls {place}/left" for place in ("/tmp", "/var/tmp", "/dev/shm", "/var/crash", "/run/lock", "/home/dev")},
    "ipc": "ipcs -q | grep ^0x",
    "process": "pgrep -f 'http[.]server'",
    "port": connect("127.0.0.1", 8003),
}
LEAVE = f"""
mkdir -p ~/.cache/pip; touch ~/.cache/pip/wheel
for place in /tmp /var/tmp /dev/shm /var/crash /run/lock ~; do echo left >$place/left; done
ipcmk -Q
setsid python3 -m http.server --bind 127.0.0.1 8003 >/dev/null 2>&1 &
until {connect("127.0.0.1", 8003)}; do sleep 0.1; done 2>/dev/null
"""


@pytest.fixture(scope="module")
def first(machine):
    machine.dev("echo private | tee private {/tmp,/var/tmp,/dev/shm}/private")
    machine.start(*AS_DEV, "python3", "-Sc", LISTEN)
    neighbour = "import socket, time; kept = socket.create_server(('', 80)); time.sleep(600)"
    machine.start("ip", "netns", "exec", "neighbour", "python3", "-Sc", neighbour)
    for ready in (DEVS["abstract"], connect("192.0.2.2", 80)):
        assert eventually(lambda script=ready: machine.run("bash", "-c", script).stdout, timeout=20)
    return machine.ask(LEFTOVERS | {"uid": "id -u"}, setup=LEAVE)[1]


@pytest.fixture(scope="module")
def second(machine, first):
    own = {"uid": "id -u", "name": "id -un", "neighbour": connect("192.0.2.2", 80)}
    return machine.ask(DEVS | OTHERS | LEFTOVERS | own | {"through-relay": connect("198.19.255.2", 8001)})[1]


def test_each_job_is_called_dev_and_has_a_user_id_of_its_own(first, second):
    assert len({"0", "1000", first["uid"], second["uid"]}) == 4
    assert second["name"] == "dev"


@pytest.mark.parametrize("thing", DEVS)
def test_a_job_sees_nothing_of_devs(machine, second, thing):
    assert machine.dev(DEVS[thing])
    assert second[thing] == ""


@pytest.mark.parametrize("thing", OTHERS)
def test_a_job_sees_nothing_of_other_jobs(machine, second, thing):
    assert machine.root(OTHERS[thing])
    assert second[thing] == ""


def test_a_job_reaches_the_guests_neighbour_but_not_its_loopback_through_the_relay(second):
    assert second["neighbour"] == "yes"
    assert second["through-relay"] == ""


@pytest.mark.parametrize("thing", LEFTOVERS)
def test_a_job_leaves_nothing(machine, first, second, thing):
    assert first[thing]
    assert second[thing] == ""
    assert machine.run("bash", "-c", LEFTOVERS[thing]).stdout == ""


def test_no_mount_and_no_relay_outlasts_a_job(machine, second):
    assert ".scratch" not in machine.root("cat /proc/mounts; ls -a /var/lib/agentvm-homes")
    assert machine.run("pgrep", "slirp4netns").stdout == ""


def test_dev_cannot_read_a_running_jobs_tmp(machine):
    job = machine.submit("echo mine >/tmp/file; echo begun; sleep 50")
    worker, read = machine.start(*COMMAND, "work"), "cat /var/lib/agentvm-homes/.scratch/tmp/file || true"
    assert eventually(lambda: machine.log(job), timeout=20)
    seen_by_root, seen_by_dev = machine.root(read), machine.dev(read)
    machine.runner("stop", job.id)
    worker.wait(30)
    assert seen_by_root == "mine"
    assert seen_by_dev == ""


def test_a_git_filter_has_no_network_and_ends_with_the_visit(machine, first):
    home = machine.new_home()
    machine.write(
        "/usr/local/filter", f"({connect('192.0.2.2', 80)}) >~/reached\nsetsid sleep 987 &>/dev/null &\ncat\n"
    )
    machine.visit(home, f"cd work/{home}; echo '* filter=x' >.gitattributes")
    add = f"cd work/{home}; date +%N >file; git -c filter.x.clean='bash /usr/local/filter' add file; cat ~/reached"
    assert machine.visit(home, add, keys=[]) == "yes"
    assert machine.visit(home, f"{add}; until pgrep -x sleep >/dev/null; do :; done") == ""
    assert machine.run("pgrep", "-f", "sleep 987").stdout == ""
