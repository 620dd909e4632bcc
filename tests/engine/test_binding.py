"""A stack keeps its state in the backend that it was made with, whatever a shell or a login says later."""

import shutil

import pytest

from tests.engine.checkpoints import urns_in

pytestmark = pytest.mark.system


def test_down_under_another_backend_is_refused_and_names_both(released, monkeypatch):
    other, urns = released.new_backend("other"), urns_in(released.own_backend)
    monkeypatch.setenv("PULUMI_BACKEND_URL", other.as_uri())

    for command in (["down", "--force"], ["down", "--all", "--force"], ["rebuild", "--force"], ["env", "--json"]):
        refusal = released.refusal(*command)
        assert f"keeps its state in {released.own_backend}, and PULUMI_BACKEND_URL names {other.as_uri()}" in refusal
    assert list(other.iterdir()) == []

    released.repair(refusal)
    assert urns_in(other) == urns
    assert urns_in(released.own_backend) == []
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    assert released.backend_in_use() == other.as_uri()


def test_a_new_stack_ignores_an_unrelated_login(fresh, log_in):
    log_in(theirs := fresh.new_backend("theirs"))
    assert fresh.backend_in_use() == fresh.own_backend.as_uri()
    assert list(theirs.iterdir()) == []


def test_an_older_stack_that_was_made_under_a_login_stays_there(released, log_in):
    shutil.move(released.own_backend, theirs := released.root.parent / "theirs")
    log_in(theirs)
    assert released.backend_in_use() == theirs.as_uri()

    log_in(released.new_backend("later"))
    assert released.backend_in_use() == theirs.as_uri()


def test_the_first_shell_after_an_upgrade_does_not_bind_a_stack_to_a_backend_that_lacks_it(released, monkeypatch):
    shutil.move(released.own_backend, real := released.root.parent / "real")
    assert "does not know agent" in released.refusal("down", "--force")

    monkeypatch.setenv("PULUMI_BACKEND_URL", real.as_uri())
    released.run("env")
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    assert released.backend_in_use() == real.as_uri()


def test_a_new_stack_respects_the_backend_in_the_project_file(fresh):
    named = fresh.new_backend("named")
    fresh.edit("Pulumi.yaml", "stackConfigDir", "backend: {url: file://../named}\nstackConfigDir")
    fresh.run("env")
    assert (named / ".pulumi/stacks/project/lab.json").exists()


def test_a_backend_added_to_the_project_file_is_not_silently_ignored(released):
    named = released.new_backend("named")
    released.edit("Pulumi.yaml", "stackConfigDir", f"backend: {{url: {named.as_uri()}}}\nstackConfigDir")
    assert f"`backend.url` in Pulumi.yaml names {named.as_uri()}" in released.refusal("env")


def test_a_database_backends_password_is_not_shown(released, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", released.own_backend.as_uri())
    released.run("env")
    monkeypatch.setenv("PULUMI_BACKEND_URL", "postgres://me:hunter2@127.0.0.1:1/state")
    refusal = released.refusal("down")
    assert "127.0.0.1:1/state" in refusal
    assert "hunter2" not in refusal


def test_another_programs_stack_of_the_same_name_is_not_taken_over(fresh, monkeypatch):
    shared = fresh.new_backend("shared")
    monkeypatch.setenv("PULUMI_BACKEND_URL", shared.as_uri())
    (theirs := shared / ".pulumi/stacks/project/lab.json").parent.mkdir(parents=True)
    bucket = '{"urn": "urn:pulumi:lab::project::aws:s3:Bucket::b", "type": "aws:s3:Bucket", "custom": true}'
    theirs.write_text(f'{{"version": 3, "checkpoint": {{"latest": {{"resources": [{bucket}]}}}}}}')
    assert "the resources of another program" in fresh.refusal("down", "--force")


def test_a_state_can_be_shared_by_the_procedure_of_release_9e26ed3(released):
    nas, urns = released.new_backend("nas"), urns_in(released.own_backend)
    ended = released.shell(f"""set -e
        (eval "$(agentvm env)" && pulumi stack export --file ../state.json)
        export PULUMI_BACKEND_URL={nas.as_uri()}
        (eval "$(agentvm env)" && pulumi stack import --file ../state.json)
        mv .agentvm/state ../state.before-sharing
        agentvm env
    """)
    assert ended.returncode == 0, ended.stderr
    assert urns_in(nas) == urns
    assert released.backend_in_use() == nas.as_uri()


class TestPulumiWithoutTheShellFunction:
    def preview(self, sandbox, before=""):
        passphrase = "PULUMI_CONFIG_PASSPHRASE_FILE=.agentvm/passphrase PULUMI_SKIP_UPDATE_CHECK=true"
        ended = sandbox.shell(f"export {passphrase}\n{before}\npulumi preview --stack lab")
        assert ended.returncode
        return " ".join((ended.stdout + ended.stderr).split())

    def test_the_program_refuses_another_backend(self, released, log_in):
        released.run("env")
        log_in(theirs := released.new_backend("theirs"))
        assert f"`pulumi login` names {theirs.as_uri()}" in self.preview(released, "pulumi stack init lab")

    def test_a_step_refuses_a_copy_of_the_state(self, released):
        released.run("env")
        copy = shutil.copytree(released.own_backend, released.root.parent / "copy")
        ended = released.shell(
            f"PULUMI_BACKEND_URL={copy.as_uri()} PULUMI_CONFIG_PASSPHRASE_FILE=.agentvm/passphrase "
            "PULUMI_SKIP_UPDATE_CHECK=true pulumi destroy --yes --skip-preview --stack lab"
        )
        assert f"PULUMI_BACKEND_URL names {copy.as_uri()}" in " ".join(ended.stdout.split())
        assert released.files.private("vms", "agent").exists()
