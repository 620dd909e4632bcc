from agentvm.agents.claude.settings import MANAGED_FILE


def test_a_run_is_given_the_managed_file_as_an_option_too(desk):
    desk.run("commit two")
    assert f"--settings={MANAGED_FILE}" in (desk.agent.home / ".cache/arguments").read_text().splitlines()


def test_nothing_is_queued_if_claude_code_does_not_report_its_policy(desk):
    (desk.agent.home / ".cache").mkdir()
    (desk.agent.home / ".cache/no-policy").touch()
    ended = desk.cli("run", "--repo", desk.app, "commit two")
    assert ended.status == 1
    assert "did not say which settings it has" in ended.err
    assert desk.states() == []
