"""A day's work behind the gateway, with the real Claude Code against a scripted API."""

import json
import mmap

import pytest

from agentvm.agents.providers import ANTHROPIC
from agentvm.guest.machine_records import forget_sign_in
from agentvm.guest.ssh.connection import ADMIN
from agentvm.waiting import eventually
from tests.support.git_shell import sh
from tests.support.standins.anthropic import Call
from tests.vm.site import named

pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("isolated")]

TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up"}
HOMES = "/var/lib/agentvm-homes"
CREDENTIALS = "~/.claude/.credentials.json"
SIGN_IN = {"claudeAiOauth": {"accessToken": "made-up-sign-in"}}


def records(site, *arguments, **options):
    return json.loads(site.agentvm(*arguments, "--json", **options).stdout)["runs"]


def credentials_sent(site):
    return {(request.headers.get("x-api-key"), request.headers.get("authorization")) for request in site.api.requests}


@pytest.fixture(scope="module")
def ended(site):
    """Do one run, which commits, and tries an unlisted host and a forbidden command."""
    site.api.requests.clear()
    site.api.script(
        "cat stage.log > stage.txt; id -un >> stage.txt; git add .; git commit -qm 'Note the stage'",
        "env > seen.log; curl -s http://a.wild.example/; curl -s https://unlisted.example/",
        Call("Bash", command="sudo true"),
        answer="Noted.",
    )
    ended = site.agentvm("run", "--repo", site.app, "Note the stage")
    print(ended.stderr, ended.stdout, site.agentvm("runs", "show").stdout, sep="\n")
    return ended


def test_a_run_commits_and_is_denied_a_host_and_its_record_has_both(site, ended):
    assert "> Bash: env > seen.log; curl -s http://a.wild.example/" in ended.stderr
    assert "agentvm allow --stack local --guest agent unlisted.example" in ended.stdout

    record = json.loads(site.agentvm("runs", "show", "--json").stdout)
    (work,) = record["work"]
    shown = sh(site.app, f"git log -1 --format='%s, %an' {work['ref']}; git show {work['ref']}:stage.txt")
    assert shown.splitlines() == ["Note the stage, Night Shift", "test", "dev"]
    assert [host["name"] for host in record["hosts"]["denied"]] == ["unlisted.example"]
    assert {host["name"] for host in record["hosts"]["reached"]} == {ANTHROPIC.host, "a.wild.example"}
    assert [call["result"] for call in record["tool_calls"]] == ["ok", "error", "denied"]
    assert record["boundary"]["image"] in [path.name for path in site.files.private("templates").iterdir()]
    assert record["answer"] == "Noted."
    assert record["cost_usd"] > 0
    assert b"the user's own notes" in site.api.requests[-1].body
    audit = "log=/var/log/agentvm/tools.jsonl; test ! -w $log && tail -5 $log | jq -r '.decision // .outcome'"
    assert site.dev(audit).split() == ["allow", "ok", "allow", "error", "deny"]


def test_a_run_uses_a_key_that_the_guest_never_has(site, ended):
    assert credentials_sent(site) == {(site.api_key, None)}
    assert "ANTHROPIC_AUTH_TOKEN=added-by-the-gateway" in site.dev("env")
    assert b"HOME=/home/dev" in site.as_root(f"sync; cat {HOMES}/*/home/work/*/seen.log").stdout

    def has(path, text):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(text.encode()) >= 0

    # Every disk, seed, log and state file. Templates are links to one image, which never saw the stack.
    paths = [path for path in site.paths("*") if path.is_file() and path.stat().st_size and path.stat().st_nlink == 1]
    assert [path for path in paths if has(path, site.api_key)] == []
    # The control: the search does find what the gateway has written to its disk.
    assert site.files.private("vms", "gateway", "disk.qcow2") in [path for path in paths if has(path, "api-key@agent")]


def test_a_run_outlives_its_command_and_a_queued_one_hits_its_time_limit(site):
    site.api.requests.clear()
    spy = "cat /proc/[0-9]*/environ 2>/dev/null | grep -ac 'sk-ant-oat0[1]'; true"
    waiting = site.api.script(spy, "until test -e ~/go; do sleep 1; done; rm ~/go; touch done", prompt="Wait")
    # The second overruns in its set-up, so that its limit need not outlast Claude Code's start.
    (jobs := site.root / "jobs.yaml").write_text("- Wait\n- {prompt: Overrun, repo: endless, timeout: 15s}\n")
    with site.start("run", "--each", jobs, "--repo", "app", "--env", *TOKEN, env=TOKEN) as command:
        assert eventually(lambda: waiting.results[0] or command.poll() is not None, timeout=600, interval=1)
        command.kill()
    site.disconnect()
    waiting_run, behind = records(site, "runs")[-2:]
    assert (waiting_run["state"], behind["state"]) == ("running", "queued")
    assert "has not been collected" in site.agentvm("rollback", "--guest", "agent", status=1).stderr

    assert waiting.results[0].text == "0"
    assert not site.as_root(f"touch {HOMES}/{waiting_run['checkout']['name']}/home/go").returncode
    first, second = records(site, "runs", "attach", status=1)
    assert first["outcome"] == "done"
    assert first["work"][0]["files"][0]["path"] == "done"
    assert second["outcome"] == "time-limit"
    assert "overran" in site.agentvm("runs", "log", "--setup", second["id"]).stdout
    assert site.dev("pgrep -cf '^(sleep 4321|tail -f)'", status=1) == "0"
    assert (site.root / "notified").read_text().split()[-4:] == [first["id"], "done", second["id"], "time-limit"]
    assert credentials_sent(site) == {(None, f"Bearer {TOKEN['CLAUDE_CODE_OAUTH_TOKEN']}")}


def test_a_set_up_has_its_window_and_docker_and_the_agent_has_neither_the_window_nor_devs_files(site):
    site.dev("mkdir -p .cache; echo private > .cache/mine; cp .cache/mine /tmp")
    script = site.api.script(
        "cat ~/.cache/mine /tmp/mine 2>/dev/null; cat fetched.log;"
        " curl -s -m 30 http://theirs.example/ | grep -c hello",
        "curl -s localhost:8080/busybox | cmp - /usr/bin/busybox && git commit -q --allow-empty -m Served",
        prompt="Serve",
    )
    (record,) = records(site, "run", "--repo", "served", "Serve")
    assert "private" not in script.results[0].text
    assert script.results[0].text.count("hello from") == 1
    assert script.results[0].text.endswith("0")
    assert record["work"][0]["commits"][0]["subject"] == "Served"
    assert record["tests"]["outcome"] == "passed"


def test_a_deploy_key_clones_once_the_forge_has_it(site, keyed_repository):
    assert site.dev("git -C work/keyed rev-parse HEAD") == site.commit


def test_a_fresh_run_keeps_only_the_sign_in_and_deploy_key_and_resumes_after_a_power_cut(site, keyed_repository):
    site.dev(f"echo '{json.dumps(SIGN_IN)}' > {CREDENTIALS}; touch .doomed")
    at_risk = named(site.agentvm("rollback", "agent", "base", status=1).stderr)
    assert [line for line in at_risk if "seen.log" not in line] == ["~: the file .doomed"]
    site.agentvm("salvage", "agent")
    # Make the guest look as it did before its first job. A rollback would cost a boot.
    forget_sign_in(site.files, "agent")
    admin = site.deployment.connect(site.deployment.machine("agent"), ADMIN)
    assert admin.run(["sudo", "rm", "-rf", "/var/lib/agentvm-jobs"]).returncode == 0
    waiting = site.api.script("ls -A ~ ~/work > seen; sync", "tail -f /dev/null", prompt="Linger")
    (record,) = records(site, "run", "agent", "--fresh", "--in-guest", "--repo", keyed_repository, "--detach", "Linger")
    assert eventually(lambda: waiting.results[0], timeout=600, interval=1)
    site.kill("agent")
    started = site.agentvm("start")
    assert f"--resume {record['id']}" in started.stdout + started.stderr

    record = json.loads(site.agentvm("runs", "show", "--json").stdout)
    assert record["outcome"] == "interrupted"
    seen = sh(record["checkout"]["repository"], f"git show {record['work'][0]['ref']}:seen").split()
    assert ".doomed" not in site.dev("ls -A")
    assert seen[seen.index("/home/dev/work:") + 1 :] == [record["checkout"]["name"]]
    assert json.loads(site.dev(f"cat {CREDENTIALS}")) == SIGN_IN
