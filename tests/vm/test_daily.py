"""A day's work in one guest behind the gateway, with the real Claude Code against a scripted API."""

import json
import os
import signal

import pytest

from agentvm.guest.runs.record import Records
from agentvm.policy.relays import API_HOST
from agentvm.waiting import eventually
from tests.guest.code.conftest import sh
from tests.standins import forge
from tests.standins.anthropic import Api, Call
from tests.standins.internet import FORGE, RESOLVER, Head
from tests.vm.site import BOOT_ID

pytestmark = pytest.mark.vm

API_KEY = "sk-ant-api03-made-up-for-the-tests"
TOKEN = {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-made-up"}
KEYED = "https://github.com/me/keyed"
CREDENTIALS = "~/.claude/.credentials.json"
SIGN_IN = {"claudeAiOauth": {"accessToken": "made-up-sign-in"}}

STACK = f"""\
config:
  agentvm:host: {{kind: local, uplink: false}}
  agentvm:network: {{dns: {RESOLVER}, slots: 1}}
  agentvm:guests:
    agent:
      allow: [anthropic, github, listed.example]
      api_key: true
      home: [notes.md -> ~/.claude/CLAUDE.md]
  agentvm:repos:
    app: {{source: ../app, setup: 'echo "$STAGE" > stage.log', env: {{STAGE: test}}}}
  agentvm:runs:
    author: Night Shift <night@example.org>
    notify: echo "$AGENTVM_RUN_ID $AGENTVM_RUN_OUTCOME" >> notified
"""


@pytest.fixture(scope="module")
def site(new_site, tmp_path_factory):
    site, served = new_site, tmp_path_factory.mktemp("served") / "repo.git"
    site.files.file.write_text(STACK)
    (site.root / "notes.md").write_text("the user's own notes\n")
    site.pulumi("config", "set", "--secret", "agentvm:anthropic_api_key", stdin=API_KEY)
    site.trust_forge()
    site.commit, site.forge, site.api = forge.repository(served), forge.serving(served), Api(API_HOST)
    site.app = site.root.parent / "app"
    first = "echo '*.log' > .gitignore; git add .; git -c user.name=A -c user.email=a@example.org commit -qm first"
    sh(site.root.parent, f"git init -qb main app; cd app; {first}")

    def anthropic(request):
        status, headers, body = site.api.reply(request)
        yield Head(status, headers.get("Content-Type", "text/plain"))
        yield body

    with site.internet() as site.standins:
        site.standins.site("github.com", FORGE)
        site.standins.accept(FORGE, 22, site.forge)
        site.standins.site(API_HOST, serve=anthropic)
        for name in ("listed.example", "unlisted.example"):
            site.standins.site(name)
        site.agentvm("up", "--no-verify")
        site.trust(site.standins.ca)
        yield site


def records(site, *arguments, **options):
    return json.loads(site.agentvm(*arguments, "--json", **options).stdout)["runs"]


def test_a_run_commits_and_is_denied_a_host_and_its_record_has_both(site):
    site.api.script(
        "cat stage.log > stage.txt; id -un >> stage.txt; git add .; git commit -qm 'Note the stage'",
        "curl -s http://listed.example/; curl -s https://unlisted.example/",
        Call("Bash", command="sudo true"),
        answer="Noted.",
    )
    ended = site.agentvm("run", "--repo", site.app, "Note the stage")
    print(ended.stderr, ended.stdout, site.agentvm("runs", "show").stdout, sep="\n")
    assert "> Bash: curl -s http://listed.example/" in ended.stderr
    assert "agentvm allow --stack local --guest agent unlisted.example" in ended.stdout

    record = json.loads(site.agentvm("runs", "show", "--json").stdout)
    (work,) = record["work"]
    shown = sh(site.app, f"git log -1 --format='%s, %an' {work['ref']}; git show {work['ref']}:stage.txt")
    assert shown.splitlines() == ["Note the stage, Night Shift", "test", "dev"]
    assert [host["name"] for host in record["hosts"]["denied"]] == ["unlisted.example"]
    assert {host["name"] for host in record["hosts"]["reached"]} == {API_HOST, "listed.example"}
    assert [call["result"] for call in record["tool_calls"]] == ["ok", "error", "denied"]
    assert record["boundary"]["image"] in [path.name for path in site.files.private("templates").iterdir()]
    assert (record["answer"], record["cost_usd"] > 0) == ("Noted.", True)
    assert {request.headers.get("x-api-key") for request in site.api.requests} == {API_KEY}
    assert b"the user's own notes" in site.api.requests[-1].body
    audit = "log=/var/log/agentvm/tools.jsonl; test ! -w $log && jq -r .decision $log"
    assert site.dev(audit).split() == ["allow", "allow", "deny"]


def test_a_run_outlives_its_command_and_a_queued_one_hits_its_time_limit(site):
    site.api.requests.clear()
    waiting = site.api.script("true", "until test -e ~/go; do sleep 1; done; rm ~/go; touch done", prompt="Wait")
    site.api.script("touch partial; setsid -f sleep 4321 &>/dev/null", "tail -f /dev/null", prompt="Overrun")
    # The limit has to outlast Claude Code's start, which depends on the machine: twice the whole of the last run.
    (last,) = Records(site.files).all()
    limit = 2 * (last.ended - last.started).seconds
    (jobs := site.root / "jobs.yaml").write_text(f"- Wait\n- {{prompt: Overrun, timeout: {limit}s}}\n")
    with site.start("run", "--each", jobs, "--repo", "app", "--env", *TOKEN, env=TOKEN) as command:
        assert eventually(lambda: waiting.results[0] or command.poll() is not None, timeout=600, interval=1)
        command.kill()
    site.disconnect()
    assert [run["state"] for run in records(site, "runs")] == ["done", "running", "queued"]
    assert "has not been collected" in site.agentvm("rollback", status=1).stderr

    site.dev("touch go")
    first, second = records(site, "runs", "attach", status=1)
    assert [(run["outcome"], run["work"][0]["files"][0]["path"]) for run in (first, second)] == [
        ("done", "done"),
        ("time-limit", "partial"),
    ]
    assert site.dev("pgrep -cf '^(sleep 4321|tail -f)'", status=1) == "0"
    assert (site.root / "notified").read_text().split()[2:] == [first["id"], "done", second["id"], "time-limit"]
    sent = {(request.headers.get("x-api-key"), request.headers.get("authorization")) for request in site.api.requests}
    assert sent == {(None, f"Bearer {TOKEN['CLAUDE_CODE_OAUTH_TOKEN']}")}


def test_a_deploy_key_clones_once_the_forge_has_it(site):
    elsewhere = {"HOME": str(site.root)}  # With no known_hosts, so that the forge's key is taken on first use.
    site.forge.deploy_keys = {}
    first = site.agentvm("repo", "add", KEYED, "--json", status=1, env=elsewhere)
    site.forge.deploy_keys = {json.loads(first.stdout)["public_key"]: "me/keyed"}
    site.agentvm("repo", "add", KEYED, env=elsewhere)
    assert site.dev("git -C work/keyed rev-parse HEAD") == site.commit


def test_a_fresh_run_keeps_only_the_sign_in_and_the_deploy_key(site):
    site.dev(f"echo '{json.dumps(SIGN_IN)}' > {CREDENTIALS}; touch .doomed")
    site.api.script("ls -A ~ ~/work > seen", prompt="Look")
    (record,) = records(site, "run", "--fresh", "--in-guest", "--repo", KEYED, "Look")
    seen = sh(record["checkout"]["repository"], f"git show {record['work'][0]['ref']}:seen").split()
    assert (".doomed" in seen, seen[seen.index("/home/dev/work:") + 1 :]) == (False, [record["checkout"]["name"]])
    assert json.loads(site.dev(f"cat {CREDENTIALS}")) == SIGN_IN


def test_after_a_power_cut_start_offers_to_resume_the_run(site):
    waiting = site.api.script("touch begun; sync", "tail -f /dev/null", prompt="Linger")
    (record,) = records(site, "run", "--repo", "app", "--detach", "Linger")
    assert eventually(lambda: waiting.results[0], timeout=600, interval=1)
    os.kill(int(site.files.private("vms", "agent", "qemu.pid").read_text().split()[0]), signal.SIGKILL)
    assert eventually(lambda: site.deployment.host.power(site.deployment.machine(None)) == "stopped", timeout=30)
    started = site.agentvm("start")
    assert f"--resume {record['id']}" in started.stdout + started.stderr
    record = json.loads(site.agentvm("runs", "show", "--json").stdout)
    assert (record["outcome"], record["work"][0]["files"][0]["path"]) == ("interrupted", "begun")


def test_update_rebuilds_an_outdated_gateway_under_the_running_guest(site):
    machine_id, boot = site.as_root("cat /etc/machine-id", "gateway").stdout, site.dev(BOOT_ID)
    site.files.private("vms", "gateway", "origin.json").write_text(json.dumps({"recipe": "an older one"}))
    site.agentvm("update", "--no-claude")
    assert site.as_root("cat /etc/machine-id", "gateway").stdout != machine_id
    assert site.dev(f"curl -sf -o /dev/null http://listed.example/ && {BOOT_ID}") == boot


def test_down_names_the_key_to_revoke(site):
    assert "github.com/me/keyed" in site.agentvm("down").stderr
