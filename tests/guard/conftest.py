import pytest

from agentvm.guard import audit


@pytest.fixture(scope="session")
def _home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    for name in (".ssh/id_ed25519", ".config/gh/hosts.yml", "dotfiles/kube/config", ".claude/settings.json"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    for name in (".git/hooks", ".claude", "src/hooks", "venvs/.env/bin"):
        (home / "work" / name).mkdir(parents=True)
    for name in ("projects/app", "work/vendor/library", ".cache/clone", "code/org/team/app", ".dotfiles"):
        (home / name / ".git").mkdir(parents=True)
    for name in ("mirror.git/objects", "mirror.git/refs", "downloads/old"):
        (home / name).mkdir(parents=True)
    for name in ("mirror.git/HEAD", "projects/app/main.py", "projects/app/notes.md", "projects/app/.env"):
        (home / name).touch()
    (home / ".ssh/id_ed25519.pub").write_text("ssh-ed25519 AAAA me@laptop\n")
    (home / ".ssh/misnamed.pub").write_text("not a public key\n")
    (home / ".ssh/linked.pub").symlink_to("id_ed25519")
    for name in (".env", ".env.example", "README.md"):
        (home / "work" / name).write_text("text\n")
    links = {"innocent": ".env", "keys": "../.ssh", "shortcut": ".git/hooks", "elevate": "/usr/bin/sudo"}
    for name, target in (links | {"../.kube": "dotfiles/kube", "../linked": "projects"}).items():
        (home / "work" / name).symlink_to(target)
    (home / ".gitconfig").write_text("[alias]\nnuke = reset --hard\nup = push\n")
    return home


@pytest.fixture
def work(_home, tmp_path, monkeypatch):
    """Return a project directory inside a scratch home that contains credentials and links to them."""
    monkeypatch.setenv("HOME", str(_home))
    for name in ("CLAUDE_CONFIG_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(audit, "SOCKET", tmp_path / "audit.sock")
    return _home / "work"
