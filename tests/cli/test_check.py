import json

from agentvm.spec import parse_stack
from tests.support import stacks


def test_json_is_the_resolved_spec(agentvm, tmp_path):
    typed = stacks.text(stacks.LAN, {"guests.agent.memory": "8 gb", "host.endpoint": "192.168.1.10"})
    (tmp_path / "my stack.yaml").write_bytes(("\ufeff" + typed.replace("\n", "\r\n")).encode())
    result = agentvm("check", "--json", "my stack.yaml")
    assert result.returncode == 0
    assert result.stderr == ""
    assert parse_stack(json.loads(result.stdout)) == stacks.lan({"guests.agent.memory": "8GiB"})


def test_the_projects_stack_is_checked_and_nothing_is_touched(cli, tmp_path, monkeypatch):
    stacks.project(tmp_path, local=stacks.text(stacks.LOCAL))
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path / "stacks")
    result = cli("check")
    assert result.status == 0
    assert result.out == "Pulumi.local.yaml is valid: local host, guests: agent\n"
    assert sorted(tmp_path.rglob("*")) == before


def test_a_mistake_is_two_lines_and_status_2(cli, tmp_path):
    stacks.project(tmp_path, pve=stacks.text(stacks.LAN, {"guests.agent.memory": 8}))
    result = cli("check", "--stack", "pve")
    assert result.status == 2
    assert result.out == ""
    assert result.err == (
        "error: Pulumi.pve.yaml: guests.agent.memory: 8 has no unit, so it is ambiguous\nfix: write 8GiB or 8MiB\n"
    )


def test_an_endless_file_is_refused(cli):
    result = cli("check", "/dev/zero")
    assert result.status == 2
    assert "larger than 256 KiB" in result.err
