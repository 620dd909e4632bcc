"""`eval "$(agentvm env)"` affects `pulumi` in that project, and nothing else."""

import json
import shutil

import pytest

from tests.engine.conftest import urns_in

pytestmark = pytest.mark.system


@pytest.mark.parametrize("program", ["sh", "bash", "zsh"])
def test_only_pulumi_in_that_project_gets_its_backend(old, log_in, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    log_in(theirs := old.new_backend("theirs"))
    (nested := old.root / "their project").mkdir()
    (nested / "Pulumi.yml").write_text("name: theirs\nruntime: python\n")

    ended = old.shell(
        """set -eu
        env >../before
        eval "$(agentvm env)"
        env >../after
        cd 'their project'
        pulumi whoami --verbose
        pulumi -C ../stacks whoami --verbose""",
        program=program,
    )

    assert (old.root.parent / "after").read_text() == (old.root.parent / "before").read_text()
    used = [line.partition(": ")[2] for line in ended.stdout.splitlines() if line.startswith("Backend URL")]
    assert used == [theirs.as_uri(), old.own_backend.as_uri()], ended.stderr


def test_a_second_project_keeps_its_own_state_and_the_first_goes_on_working(old):
    old.run("init", second := old.root.parent / "second")

    ended = old.shell("""set -e
        eval "$(agentvm env)"
        cd ../second
        eval "$(agentvm env)"
        pulumi -C ../project stack export""")

    assert [path.name for path in (old.own_backend / ".pulumi/stacks").iterdir()] == ["agentvm"]
    assert (second / ".agentvm/state/.pulumi/stacks/second/local.json").exists()
    assert [each["urn"] for each in json.loads(ended.stdout)["deployment"]["resources"]] == urns_in(old.own_backend)


@pytest.mark.parametrize("variable", ["PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE_FILE"])
def test_variables_that_were_made_for_another_project_are_refused(old, monkeypatch, variable):
    monkeypatch.setenv(variable, json.loads(old.run("env", "--json"))[variable])
    old.run("init", second := old.root.parent / "second")
    monkeypatch.chdir(second)
    assert "another project's" in old.refusal("env")


def test_the_function_checks_at_each_call_and_keeps_the_stack_file(old):
    other = old.new_backend("other")
    ended = old.shell(f"""eval "$(agentvm env)"
        (export PULUMI_BACKEND_URL={other.as_uri()}; pulumi destroy --yes; echo "status $?")
        pulumi stack rm --yes --force""")
    assert "status 2" in ended.stdout
    assert urns_in(old.own_backend) == []
    assert old.files.file.exists()
