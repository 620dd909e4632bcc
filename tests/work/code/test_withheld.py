"""Uncommitted files that look like credentials stay on the workstation."""

import pytest

from agentvm.errors import InputError

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n"
TOKEN = "ghp_" + "madeup" * 6


def write(pair, files):
    for name, content in files.items():
        (pair.app / name).parent.mkdir(parents=True, exist_ok=True)
        (pair.app / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def objects(pair):
    return pair.there("git cat-file --batch-all-objects --batch-check='%(objectname)'").split()


def changes(pair):
    return pair.there("git status --porcelain --untracked-files=all").split()


def test_credentials_are_listed_and_none_of_their_blobs_arrives(pair):
    names = [".env", "id_ed25519", "api/.env.production", "prod.env", ".dev.vars", "tls/site.key", "main.tfstate"]
    secrets = {name: f"secret of {name}" for name in [*names, ".aws/credentials", "with space/secrets.yaml"]}
    secrets |= {
        "deploy": KEY.format("A" * 70),
        "notes.md": f"one\ntwo {TOKEN}\n",
        "windows.txt": TOKEN.encode("utf-16"),
        "settings.py": "DB = 'postgres://app:Zq81madeUpPassword@db.example/app'",
        "config.ini": "service_secret_key = " + "madeUp12" * 4,
        "copy": secrets[".env"],
    }
    plain = {".env.example": "KEY=", "id_ed25519.pub": "ssh-ed25519", "secrets.py": "token = read_token(path)"}
    write(pair, secrets | plain)
    pair.here("git add .env notes.md")
    before = pair.files()
    notes = "\n".join(pair.push(dirty=True).notes)
    assert changes(pair)[1::2] == sorted(plain)
    assert [name for name in secrets if pair.here(f"git hash-object '{name}'") in objects(pair)] == []
    assert [name for name in secrets if name not in notes] == []
    assert "notes.md (a GitHub token on line 2)" in notes
    assert TOKEN not in notes
    assert pair.files() == before
    assert pair.unfetched() == []


def test_a_tracked_file_arrives_as_it_was_committed(pair):
    write(pair, {".env": "A=1", "key": KEY.format("A" * 70)})
    pair.here("git add .; git commit -qm more")
    write(pair, {".env": "A=secret", "key": KEY.format("B" * 70), "one": TOKEN})
    pushed = pair.push(dirty=True)
    assert pushed.uncommitted is None
    assert changes(pair) == []
    assert list(pushed.held_back) == [".env", "key", "one"]


def test_what_is_committed_already_holds_nothing_back(pair):
    fixture = f"{TOKEN}\n{KEY.format('A' * 70)}"
    write(pair, {"fixture": fixture, "test.key": "made up", ".env": "A=1"})
    pair.here("git add .; git commit -qm more; mv test.key moved.key; rm .env")
    write(pair, {"fixture": f"new\n{fixture}more\n"})
    assert pair.push(dirty=True).held_back == {}
    assert changes(pair) == ["D", ".env", "M", "fixture", "D", "test.key", "??", "moved.key"]


def test_a_credential_is_sent_when_it_is_named(pair):
    write(pair, {"api/.env": "A=1", ".env": "A=2", "key.log": "ignored"})
    assert list(pair.push(dirty=True, send=["./api/.env"]).held_back) == [".env"]
    assert changes(pair) == ["??", "api/.env"]
    assert list(pair.push(dirty=True, send=[str(pair.app / ".env")]).held_back) == ["api/.env"]
    for name in ("api", "key.log", "../elsewhere"):
        with pytest.raises(InputError, match="is not an uncommitted file"):
            pair.push(dirty=True, send=[name])
    with pytest.raises(InputError, match="--dirty"):
        pair.push(send=[".env"])


def test_a_repository_with_no_commit(pair):
    pair.here("git init -qb trunk ../new; echo x > ../new/file; echo A=1 > ../new/.env")
    pair.push("../new", dirty=True)
    assert pair.there("ls -A", "new").split() == [".git", "file"]
