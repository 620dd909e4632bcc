"""The Pulumi CLI, run for one stack with a backend and a passphrase that need no account."""

import json
import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from agentvm import files, process
from agentvm.errors import FailedError, UnreachableError
from agentvm.project.edit import key_set_in_copy
from agentvm.project.layout import StackFiles
from agentvm.project.salt import kept_as_typed
from agentvm.text import tail

TOKEN_VARIABLE = "PROXMOX_VE_API_TOKEN"
OWN_ENGINE = "AGENTVM_OWN_ENGINE"  # Tells the steps that the command which holds the stack is theirs.
PARALLEL_VARIABLE = "PULUMI_PARALLEL"
SHARE_STATE = (
    "run this on the computer that has it; or share it: there, `pulumi stack export` it and `pulumi stack import` it "
    "into a backend that both reach, then set PULUMI_BACKEND_URL and PULUMI_CONFIG_PASSPHRASE on both"
)


def own_pulumi_home() -> Path:
    """Where agentvm installs the CLI for a user who has none."""
    return platformdirs.user_data_path("agentvm") / "pulumi"


def find_pulumi() -> Path | None:
    found = shutil.which("pulumi") or shutil.which("pulumi", path=own_pulumi_home() / "bin")
    return Path(found) if found else None


def no_state(stack: StackFiles) -> FailedError:
    return FailedError(f"nothing was changed, as this computer lacks Pulumi's state of {stack.name!r}", SHARE_STATE)


class Engine:
    def __init__(self, stack: StackFiles, host_variables: dict[str, str] | None = None) -> None:
        self.stack = stack
        self._project = stack.project
        self._host_variables = host_variables or {}

    def environment(self) -> dict[str, str]:
        """What to add to the user's environment. A backend or a passphrase of their own stands."""
        variables = {"PULUMI_SKIP_UPDATE_CHECK": "true", **self._host_variables}
        if not shutil.which("pulumi"):
            variables["PATH"] = f"{own_pulumi_home() / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        state = self._project.private("state")
        # Once state is here it stays here: a later `pulumi login` must not make the guests look gone.
        if not os.environ.get("PULUMI_BACKEND_URL") and (state.exists() or not _logged_in()):
            if self.stack.joined and not state.exists():
                raise no_state(self.stack)
            state.mkdir(exist_ok=True)
            variables["PULUMI_BACKEND_URL"] = f"file://{state}"
        if not {"PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"} & os.environ.keys():
            passphrase = self._project.private("passphrase")
            if not passphrase.exists() and not self.stack.joined:
                files.write(passphrase, secrets.token_urlsafe(32), 0o600)
            if passphrase.exists():
                variables["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(passphrase)
        return variables

    def select(self) -> None:
        """Make plain `pulumi` ready for this stack, which is created if it is new."""
        if self.stack.joined and b"no stack named" in self._run("stack", "select").stderr:
            raise no_state(self.stack)
        self._link_virtualenv()
        with kept_as_typed(self.stack):
            self._ask("stack", "select", "--create")

    def show(self, *arguments: str) -> None:
        """Run with Pulumi's own display."""
        if arguments[0] == "up" and (parallel := self._host_variables.get(PARALLEL_VARIABLE)):
            arguments = (*arguments, f"--parallel={parallel}")  # Older releases do not read the variable.
        if process.attach(self._command(arguments), env=self._variables(), cwd=self._project.root):
            raise FailedError(f"`pulumi {arguments[0]}` failed", "mend what it reports above, and run it again")

    def preview(self) -> list[dict[str, Any]]:
        """The steps that `up` would take."""
        result = self._run("preview", "--json")
        try:
            report = json.loads(result.stdout)
        except ValueError:
            report = {}
        if result.returncode:
            errors = [note["message"] for note in report.get("diagnostics", []) if note["severity"] == "error"]
            said = tail("\n".join(errors) or result.stderr, 20)
            raise FailedError(f"the preview failed:\n{said}", "nothing was changed; mend it and try again")
        steps: list[dict[str, Any]] = report.get("steps", [])
        return steps

    def state(self, *, show_secrets: bool = False) -> dict[str, Any]:
        """The stack's checkpoint."""
        checkpoint: dict[str, Any] = json.loads(self._ask("stack", "export", f"--show-secrets={show_secrets}"))
        return checkpoint

    def import_state(self, checkpoint: dict[str, Any]) -> None:
        self._ask("stack", "import", stdin=json.dumps(checkpoint).encode())

    def backend_url(self) -> str:
        if url := os.environ.get("PULUMI_BACKEND_URL"):
            return url
        state = self._project.private("state")
        return f"file://{state}" if state.exists() or not _logged_in() else _login()

    def backend_files(self, pattern: str) -> list[Path]:
        """Only a file backend's. Other backends are shared, so what they hold is not ours to judge."""
        if not (url := self.backend_url()).startswith("file://"):
            return []
        root = self._project.root / Path(url.removeprefix("file://").partition("?")[0]).expanduser() / ".pulumi"
        if not root.exists():
            return []
        name = yaml.safe_load((self._project.root / "Pulumi.yaml").read_bytes())["name"]
        return sorted(root.glob(pattern.format(project=name, stack=self.stack.name)))

    def stored_token(self) -> str | None:
        """The API token in the stack's file, decrypted."""
        if not self._has_token():
            return None
        return self._decrypted("agentvm:token") or self.secret("agentvm:token")

    def secret(self, key: str) -> str:
        return self._ask("config", "get", key).strip()

    def set_secret(self, key: str, value: str) -> None:
        """By standard input: any user of this computer can read a program's arguments."""
        with key_set_in_copy(self.stack, key) as copy:
            self._ask("config", "set", "--secret", key, f"--config-file={copy}", stdin=value.encode())

    def _ask(self, *arguments: str, stdin: bytes = b"") -> str:
        result = self._run(*arguments, stdin=stdin)
        if not result.returncode:
            return result.stdout.decode()
        if self.stack.joined and b"passphrase" in result.stderr:
            raise FailedError(
                "this computer lacks the stack's passphrase",
                "set PULUMI_CONFIG_PASSPHRASE to it: see .agentvm/passphrase on the computer that made the stack",
            )
        if b"incorrect passphrase" in result.stderr:
            raise FailedError(
                f"{self.stack.file.name} was encrypted with another passphrase",
                "set PULUMI_CONFIG_PASSPHRASE to it; for a new stack, delete the file's `encryptionsalt` line",
            )
        raise FailedError(f"pulumi {' '.join(arguments[:2])}: {tail(result.stderr, 5)}", "run `agentvm doctor`")

    def _run(self, *arguments: str, stdin: bytes = b"") -> process.Result:
        command = self._command(("--non-interactive", *arguments))
        return process.run(command, stdin=stdin, check=False, env=self._variables(), cwd=self._project.root)

    def _variables(self) -> dict[str, str]:
        """With the token that `join` kept, if the plugin would have no other. `environment` gets printed."""
        token = None if os.environ.get(TOKEN_VARIABLE) else self.stack.kept_token()
        kept = {TOKEN_VARIABLE: token} if token and not self._has_token() else {}
        return self.environment() | kept | {OWN_ENGINE: "1"}

    def _decrypted(self, key: str) -> str | None:
        """With no Pulumi. It is still asked where another provider holds the key, or to say what is wrong."""
        from agentvm.project.passphrase import decrypt

        document = yaml.safe_load(self.stack.file.read_bytes())
        if (passphrase := os.environb.get(b"PULUMI_CONFIG_PASSPHRASE")) is None:
            file = Path(os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE") or self._project.private("passphrase"))
            if not (file := self._project.root / file).is_file():
                return None
            passphrase = file.read_bytes().strip()
        secure, salt = document["config"][key], document.get("encryptionsalt")
        text = isinstance(secure, dict) and decrypt(str(secure.get("secure")), str(salt), passphrase)
        return text.strip() if text else None

    def _has_token(self) -> bool:
        return "agentvm:token" in yaml.safe_load(self.stack.file.read_bytes())["config"]

    def _command(self, arguments: tuple[str, ...]) -> process.Command:
        if not (pulumi := find_pulumi()):
            raise UnreachableError("the Pulumi CLI is not installed", "run `agentvm up`, which installs it")
        return [pulumi, *arguments, "--stack", self.stack.name]

    def _link_virtualenv(self) -> None:
        """Pulumi.yaml names `.venv`. Unless the project has its own, that is the one agentvm runs in."""
        link = self._project.root / ".venv"
        if link.resolve() != Path(sys.prefix).resolve() and (link.is_symlink() or not link.exists()):
            link.unlink(missing_ok=True)
            link.symlink_to(sys.prefix)


def _logged_in() -> bool:
    # Pulumi can encrypt the file. It then does not say which backend it is for.
    return bool(os.environ.get("PULUMI_ACCESS_TOKEN") or _login() or "$pulumiSecureStore" in _credentials())


def _login() -> str:
    """The backend that the user is logged in to, if any."""
    return str(_credentials().get("current") or "")


def _credentials() -> dict[str, object]:
    directory = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        return dict(json.loads(Path(directory, "credentials.json").read_bytes()))
    except (OSError, ValueError):
        return {}
