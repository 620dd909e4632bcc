"""A stack keeps the passphrase that it was made with, and no new secret gets an empty one."""

import json
import shutil

import pytest

from agentvm import process
from agentvm.engine.cli import Engine
from agentvm.engine.passphrases import Passphrase, decrypt

pytestmark = pytest.mark.system


def test_another_passphrase_is_refused_even_when_git_has_taken_the_salt_away(released, monkeypatch):
    released.run("env")
    released.files.file.write_text(released.files.file.read_text().partition("encryptionsalt")[0])
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "of other work")

    refusal = released.refusal("env", "--json")

    assert f"in {released.files.project.private('passphrase')}, and PULUMI_CONFIG_PASSPHRASE has another" in refusal
    assert "of other work" not in refusal


def test_a_shell_without_the_users_own_passphrase_is_told_so(fresh, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "my own")
    fresh.run("env")
    monkeypatch.delenv("PULUMI_CONFIG_PASSPHRASE")

    assert "a passphrase of your own, and PULUMI_CONFIG_PASSPHRASE is not set" in fresh.refusal("down")
    assert not fresh.files.project.private("passphrase").exists()


@pytest.mark.parametrize("variable", ["PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"])
def test_no_stack_is_made_with_an_empty_passphrase(fresh, monkeypatch, tmp_path, variable):
    (tmp_path / "empty").write_text("\n")
    monkeypatch.setenv(variable, str(tmp_path / "empty") if variable.endswith("FILE") else "")

    ended = fresh.shell('eval "$(agentvm env)"; echo made-up | pulumi config set --secret agentvm:anthropic_api_key')

    assert f"the passphrase in {variable} is empty" in ended.stderr
    assert "secure" not in fresh.files.file.read_text()


def test_init_refuses_an_empty_passphrase_before_it_takes_the_token(empty, pve, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")
    ended = empty.cli("init", "--endpoint", pve.endpoint, "--ca-file", pve.ca_file, stdin=pve.token)
    assert "is empty" in ended.err
    assert pve.log == []


def test_an_older_stack_with_an_empty_passphrase_opens_and_is_led_to_a_real_one(fresh, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")
    fresh.own_backend.mkdir()
    key = "agentvm:anthropic_api_key"
    as_it_was = f"pulumi stack init lab && echo made-up | pulumi config set --secret {key}"
    assert fresh.shell(f"export PULUMI_BACKEND_URL={fresh.own_backend.as_uri()}; {as_it_was}").returncode == 0

    ended = fresh.shell(f"""eval "$(agentvm env)"
        pulumi config get {key}
        echo another | pulumi config set --secret {key}
        echo 'a real one' | pulumi stack change-secrets-provider passphrase
    """)

    assert ended.stdout.startswith("made-up\n")
    assert "is empty, so anybody could read" in ended.stderr
    assert "is of another" in fresh.refusal("env")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "a real one")
    fresh.repair(ended.stderr)
    assert json.loads(fresh.run("env", "--json"))
    secure, salt = (
        fresh.files.file.read_text().partition(name)[2].split()[0] for name in ("secure:", "encryptionsalt:")
    )
    assert decrypt(secure, salt, Passphrase(b"a real one", "the test")) == "made-up"


def test_the_token_is_decrypted_by_one_pulumi_run_that_needs_no_state(fresh, monkeypatch):
    engine = Engine(fresh.files)
    engine.select()
    engine.set_secret("agentvm:token", "made-up")
    shutil.rmtree(fresh.own_backend)
    commands, run = [], process.run
    monkeypatch.setattr(process, "run", lambda command, **options: commands.append(command) or run(command, **options))

    assert engine.stored_token() == "made-up"
    assert Engine(fresh.files).stored_token() == "made-up"
    assert len(commands) == 1


def test_a_zeroed_passphrase_file_is_called_damaged(released):
    released.run("env")
    released.files.project.private("passphrase").write_bytes(bytes(43))
    assert "that file is damaged" in released.refusal("env")


def test_a_malformed_salt_matches_no_passphrase():
    assert not Passphrase(b"made up", "the test").matches("v1:cut")
