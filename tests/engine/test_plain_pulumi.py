"""`eval "$(agentvm env)"` affects `pulumi` in that project, and nothing else."""

import json
import shutil

import pytest

from tests.engine.checkpoints import urns_in

pytestmark = pytest.mark.system


@pytest.mark.parametrize("program", ["sh", "bash", "zsh"])
def test_only_pulumi_in_that_project_gets_its_backend(released, log_in, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    log_in(theirs := released.new_backend("theirs"))
    (nested := released.root / "their project").mkdir()
    (nested / "Pulumi.yml").write_text("name: theirs\nruntime: python\n")

    ended = released.shell(
        """set -eu
        env >../before
        eval "$(agentvm env)"
        env >../after
        cd 'their project'
        pulumi whoami --verbose
        pulumi -C ../stacks whoami --verbose""",
        program=program,
    )

    assert (released.root.parent / "after").read_text() == (released.root.parent / "before").read_text()
    used = [line.partition(": ")[2] for line in ended.stdout.splitlines() if line.startswith("Backend URL")]
    assert used == [theirs.as_uri(), released.own_backend.as_uri()], ended.stderr


def test_a_second_project_keeps_its_own_state_and_the_first_goes_on_working(released):
    released.run("init", second := released.root.parent / "second")

    ended = released.shell("""set -e
        eval "$(agentvm env)"
        cd ../second
        eval "$(agentvm env)"
        pulumi -C ../project stack export""")

    assert [path.name for path in (released.own_backend / ".pulumi/stacks").iterdir()] == ["agentvm"]
    assert (second / ".agentvm/state/.pulumi/stacks/second/local.json").exists()
    assert [each["urn"] for each in json.loads(ended.stdout)["deployment"]["resources"]] == urns_in(
        released.own_backend
    )


@pytest.mark.parametrize("variable", ["PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE_FILE"])
def test_variables_that_were_made_for_another_project_are_refused(released, monkeypatch, variable):
    monkeypatch.setenv(variable, json.loads(released.run("env", "--json"))[variable])
    released.run("init", second := released.root.parent / "second")
    monkeypatch.chdir(second)
    assert "another project's" in released.refusal("env")


def test_the_function_checks_at_each_call_and_keeps_the_stack_file(released):
    other = released.new_backend("other")
    ended = released.shell(f"""eval "$(agentvm env)"
        (export PULUMI_BACKEND_URL={other.as_uri()}; pulumi destroy --yes; echo "status $?")
        pulumi stack rm --yes --force""")
    assert "status 2" in ended.stdout
    assert urns_in(released.own_backend) == []
    assert released.files.file.exists()
