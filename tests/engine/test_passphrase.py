"""A stack keeps the passphrase that it was made with, and no new secret gets an empty one."""

import json

import pytest

from agentvm.engine.secrets import decrypt

pytestmark = pytest.mark.system


def test_another_passphrase_is_refused_even_when_git_has_taken_the_salt_away(old, monkeypatch):
    old.run("env")
    old.files.file.write_text(old.files.file.read_text().partition("encryptionsalt")[0])
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "of other work")

    refusal = old.refusal("env", "--json")

    assert f"in {old.files.project.private('passphrase')}, and PULUMI_CONFIG_PASSPHRASE has another" in refusal
    assert "of other work" not in refusal


def test_a_shell_without_the_users_own_passphrase_is_told_so(new, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "my own")
    new.run("env")
    monkeypatch.delenv("PULUMI_CONFIG_PASSPHRASE")

    assert "a passphrase of your own, and PULUMI_CONFIG_PASSPHRASE is not set" in new.refusal("down")
    assert not new.files.project.private("passphrase").exists()


@pytest.mark.parametrize("variable", ["PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"])
def test_no_stack_is_made_with_an_empty_passphrase(new, monkeypatch, tmp_path, variable):
    (tmp_path / "empty").write_text("\n")
    monkeypatch.setenv(variable, str(tmp_path / "empty") if variable.endswith("FILE") else "")

    ended = new.shell('eval "$(agentvm env)"; echo made-up | pulumi config set --secret agentvm:anthropic_api_key')

    assert f"the passphrase in {variable} is empty" in ended.stderr
    assert "secure" not in new.files.file.read_text()


def test_init_refuses_an_empty_passphrase_before_it_takes_the_token(blank, pve, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")
    ended = blank.cli("init", "--endpoint", pve.endpoint, "--ca-file", pve.ca_file, stdin=pve.token)
    assert "is empty" in ended.err
    assert pve.log == []


def test_an_older_stack_with_an_empty_passphrase_opens_and_is_led_to_a_real_one(new, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "")
    new.own_backend.mkdir()
    key = "agentvm:anthropic_api_key"
    as_it_was = f"pulumi stack init lab && echo made-up | pulumi config set --secret {key}"
    assert new.shell(f"export PULUMI_BACKEND_URL={new.own_backend.as_uri()}; {as_it_was}").returncode == 0

    ended = new.shell(f"""eval "$(agentvm env)"
        pulumi config get {key}
        echo another | pulumi config set --secret {key}
        echo 'a real one' | pulumi stack change-secrets-provider passphrase
    """)

    assert ended.stdout.startswith("made-up\n")
    assert "is empty, so anybody could read" in ended.stderr
    assert "is of another" in new.refusal("env")
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "a real one")
    new.repair(ended.stderr)
    assert json.loads(new.run("env", "--json"))
    secure, salt = (new.files.file.read_text().partition(name)[2].split()[0] for name in ("secure:", "encryptionsalt:"))
    assert decrypt(secure, salt, b"a real one") == "made-up"
