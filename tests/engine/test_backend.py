"""A stack keeps its state in the backend that it was made with, whatever a shell or a login says later."""

import shutil

import pytest

from tests.engine.conftest import urns_in

pytestmark = pytest.mark.system


def test_down_under_another_backend_is_refused_and_names_both(old, monkeypatch):
    other, urns = old.new_backend("other"), urns_in(old.own_backend)
    monkeypatch.setenv("PULUMI_BACKEND_URL", other.as_uri())

    for command in (["down", "--force"], ["down", "--all", "--force"], ["rebuild", "--force"], ["env", "--json"]):
        refusal = old.refusal(*command)
        assert f"keeps its state in {old.own_backend}, and PULUMI_BACKEND_URL names {other.as_uri()}" in refusal
    assert list(other.iterdir()) == []

    old.repair(refusal)
    assert urns_in(other) == urns
    assert urns_in(old.own_backend) == []
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    assert old.backend_in_use() == other.as_uri()


def test_a_login_for_other_work_gets_no_state(new, log_in):
    log_in(theirs := new.new_backend("theirs"))
    assert new.backend_in_use() == new.own_backend.as_uri()
    assert list(theirs.iterdir()) == []


def test_an_older_stack_that_was_made_under_a_login_stays_there(old, log_in):
    shutil.move(old.own_backend, theirs := old.root.parent / "theirs")
    log_in(theirs)
    assert old.backend_in_use() == theirs.as_uri()

    log_in(old.new_backend("later"))
    assert old.backend_in_use() == theirs.as_uri()


def test_the_first_shell_after_an_upgrade_does_not_bind_a_stack_to_a_backend_that_lacks_it(old, monkeypatch):
    shutil.move(old.own_backend, real := old.root.parent / "real")
    assert "does not know agent" in old.refusal("down", "--force")

    monkeypatch.setenv("PULUMI_BACKEND_URL", real.as_uri())
    old.run("env")
    monkeypatch.delenv("PULUMI_BACKEND_URL")
    assert old.backend_in_use() == real.as_uri()


def test_a_new_stack_respects_the_backend_in_the_project_file(new):
    named = new.new_backend("named")
    new.edit("Pulumi.yaml", "stackConfigDir", "backend: {url: file://../named}\nstackConfigDir")
    new.run("env")
    assert (named / ".pulumi/stacks/project/lab.json").exists()


def test_a_backend_that_is_added_to_the_project_file_is_not_overridden_in_silence(old):
    named = old.new_backend("named")
    old.edit("Pulumi.yaml", "stackConfigDir", f"backend: {{url: {named.as_uri()}}}\nstackConfigDir")
    assert f"`backend.url` in Pulumi.yaml names {named.as_uri()}" in old.refusal("env")


def test_a_database_backends_password_is_not_shown(old, monkeypatch):
    monkeypatch.setenv("PULUMI_BACKEND_URL", old.own_backend.as_uri())
    old.run("env")
    monkeypatch.setenv("PULUMI_BACKEND_URL", "postgres://me:hunter2@127.0.0.1:1/state")
    refusal = old.refusal("down")
    assert "127.0.0.1:1/state" in refusal
    assert "hunter2" not in refusal


def test_another_programs_stack_of_the_same_name_is_not_taken_over(new, monkeypatch):
    shared = new.new_backend("shared")
    monkeypatch.setenv("PULUMI_BACKEND_URL", shared.as_uri())
    (theirs := shared / ".pulumi/stacks/project/lab.json").parent.mkdir(parents=True)
    bucket = '{"urn": "urn:pulumi:lab::project::aws:s3:Bucket::b", "type": "aws:s3:Bucket", "custom": true}'
    theirs.write_text(f'{{"version": 3, "checkpoint": {{"latest": {{"resources": [{bucket}]}}}}}}')
    assert "the resources of another program" in new.refusal("down", "--force")


def test_a_state_is_shared_as_release_9e26ed3_said_to(old):
    nas, urns = old.new_backend("nas"), urns_in(old.own_backend)
    ended = old.shell(f"""set -e
        (eval "$(agentvm env)" && pulumi stack export --file ../state.json)
        export PULUMI_BACKEND_URL={nas.as_uri()}
        (eval "$(agentvm env)" && pulumi stack import --file ../state.json)
        mv .agentvm/state ../state.before-sharing
        agentvm env
    """)
    assert ended.returncode == 0, ended.stderr
    assert urns_in(nas) == urns
    assert old.backend_in_use() == nas.as_uri()


class TestPulumiWithoutTheFunction:
    def preview(self, desk, before=""):
        passphrase = "PULUMI_CONFIG_PASSPHRASE_FILE=.agentvm/passphrase PULUMI_SKIP_UPDATE_CHECK=true"
        ended = desk.shell(f"export {passphrase}\n{before}\npulumi preview --stack lab")
        assert ended.returncode
        return " ".join((ended.stdout + ended.stderr).split())

    def test_the_program_refuses_another_backend(self, old, log_in):
        old.run("env")
        log_in(theirs := old.new_backend("theirs"))
        assert f"`pulumi login` names {theirs.as_uri()}" in self.preview(old, "pulumi stack init lab")

    def test_a_step_refuses_a_copy_of_the_state(self, old):
        old.run("env")
        copy = shutil.copytree(old.own_backend, old.root.parent / "copy")
        ended = old.shell(
            f"PULUMI_BACKEND_URL={copy.as_uri()} PULUMI_CONFIG_PASSPHRASE_FILE=.agentvm/passphrase "
            "PULUMI_SKIP_UPDATE_CHECK=true pulumi destroy --yes --skip-preview --stack lab"
        )
        assert f"PULUMI_BACKEND_URL names {copy.as_uri()}" in " ".join(ended.stdout.split())
        assert old.files.private("vms", "agent").exists()
