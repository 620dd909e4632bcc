"""The Pulumi CLI, run for one stack with a backend and a passphrase that need no account."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm import process
from agentvm.engine import backends, binding, secrets
from agentvm.engine import state as states
from agentvm.engine.binary import own_pulumi_home, require_pulumi
from agentvm.engine.binding import OWN_ENGINE, Binding
from agentvm.engine.resources import Change, Resource
from agentvm.engine.stack_file import kept_as_typed
from agentvm.errors import AgentvmError, FailedError
from agentvm.project import program
from agentvm.project.edit import key_set_in_copy
from agentvm.project.layout import StackFiles
from agentvm.text import tail

TOKEN_VARIABLE = "PROXMOX_VE_API_TOKEN"


class Engine:
    def __init__(
        self, stack: StackFiles, host_variables: dict[str, str] | None = None, moving_to: Binding | None = None
    ) -> None:
        """`moving_to` is used in place of what the stack is bound to, unchecked, and is not recorded."""
        self.stack = stack
        self._project = stack.project
        self._host_variables = host_variables or {}
        self._moving_to = moving_to

    def environment(self) -> dict[str, str]:
        """What to add to the user's environment. Refuses one that has another backend or passphrase."""
        bound = self._binding()
        variables = {"PULUMI_SKIP_UPDATE_CHECK": "true", **self._host_variables}
        if not shutil.which("pulumi"):
            variables["PATH"] = f"{own_pulumi_home() / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        if bound.backend == backends.OWN:
            self._project.private("state").mkdir(exist_ok=True)
        variables[backends.VARIABLE] = backends.url(self._project, bound.backend)
        if bound.own_passphrase and not secrets.given(self._project):
            variables[secrets.FILE_VARIABLE] = str(self._project.private("passphrase"))
        return variables

    def select(self) -> None:
        """Make plain `pulumi` ready for this stack, which is created if it is new."""
        bound = self._binding()
        # This also names a checkpoint that is damaged, which Pulumi does not.
        state = bound.location(self.stack).read()
        if self.stack.joined and not (state or self._moving_to):
            raise binding.no_state(self.stack)
        bound.location(self.stack).clear_torn_writes()
        program.provide_environment(self._project)
        with kept_as_typed(self.stack):
            self._ask("stack", "select", "--create")
        if not self._moving_to:
            binding.settle(self.stack, bound)
            states.keep_copy(self.stack, state)

    def keep_copy(self) -> None:
        """Of the state, after Pulumi may have changed it."""
        with suppress(AgentvmError, OSError):  # What Pulumi had to say of its own run matters more.
            states.keep_copy(self.stack, self._binding().location(self.stack).read())

    def show(self, *arguments: str, variables: dict[str, str] | None = None) -> None:
        """Run with Pulumi's own display."""
        if arguments[0] == "destroy":
            # This is everything. With no target, Pulumi ends by advising a `stack rm` that deletes the stack's file.
            arguments = (*arguments, "--target=**")
        env = self._variables() | (variables or {})
        status = process.attach(self._command(arguments), env=env, cwd=self._project.root)
        self.keep_copy()
        if status:
            raise FailedError(f"`pulumi {arguments[0]}` failed", "mend what it reports above, and run it again")

    def preview(self) -> list[Change]:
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
        return [Change(step["op"], Resource({"urn": step["urn"]})) for step in report.get("steps", [])]

    def state(self, *, show_secrets: bool = False) -> dict[str, Any]:
        """The stack's checkpoint."""
        checkpoint: dict[str, Any] = json.loads(self._ask("stack", "export", f"--show-secrets={show_secrets}"))
        return checkpoint

    def import_state(self, checkpoint: dict[str, Any]) -> None:
        self._ask("stack", "import", stdin=json.dumps(checkpoint).encode())

    def backend_files(self, pattern: str) -> list[Path]:
        """Only a file backend's. Other backends are shared, so what they hold is not ours to judge."""
        bound = binding.recorded(self.stack)
        backend = bound.backend if bound else (backends.named(self._project) or (backends.OWN,))[0]
        if not (directory := backends.directory(self._project, backend)):
            return []
        name = bound.project if bound else program.read(self._project).name
        return sorted((directory / ".pulumi").glob(pattern.format(project=name, stack=self.stack.name)))

    def stored_token(self) -> str | None:
        """The API token in the stack's file, decrypted."""
        if not self._has_token():
            return None
        return self._decrypted("agentvm:token") or self.secret("agentvm:token")

    def secret(self, key: str) -> str:
        return self._ask("config", "get", key).strip()

    def set_secret(self, key: str, value: str) -> None:
        """By standard input: any user of this computer can read a program's arguments."""
        secrets.refuse_empty(self.stack)
        with key_set_in_copy(self.stack, key) as copy:
            self._ask("config", "set", "--secret", key, f"--config-file={copy}", stdin=value.encode())

    def _ask(self, *arguments: str, stdin: bytes = b"") -> str:
        result = self._run(*arguments, stdin=stdin)
        if not result.returncode:
            return result.stdout.decode()
        raise FailedError(f"pulumi {' '.join(arguments[:2])}: {tail(result.stderr, 5)}", "run `agentvm doctor`")

    def _run(self, *arguments: str, stdin: bytes = b"") -> process.Result:
        variables = self._variables()  # First, as a wrong passphrase is the cause even where Pulumi is not installed.
        command = self._command(("--non-interactive", *arguments))
        return process.run(command, stdin=stdin, check=False, env=variables, cwd=self._project.root)

    def _variables(self) -> dict[str, str]:
        """With the token that `join` kept, if the plugin would have no other. `environment` gets printed."""
        token = None if os.environ.get(TOKEN_VARIABLE) else self.stack.kept_token()
        kept = {TOKEN_VARIABLE: token} if token and not self._has_token() else {}
        return self.environment() | kept | {OWN_ENGINE: "1"}

    def _binding(self) -> Binding:
        return self._moving_to or binding.require(self.stack)

    def _decrypted(self, key: str) -> str | None:
        """With no Pulumi. It is still asked where another provider holds the key, or to say what is wrong."""
        secure, salt = secrets.document_of(self.stack)["config"][key], secrets.salt_of(self.stack)
        for each in filter(None, [secrets.given(self._project), secrets.own(self._project)]):
            if isinstance(secure, dict) and (text := secrets.decrypt(str(secure.get("secure")), str(salt), each.value)):
                return text.strip()
        return None

    def _has_token(self) -> bool:
        return "agentvm:token" in (secrets.document_of(self.stack).get("config") or {})

    def _command(self, arguments: tuple[str, ...]) -> process.Command:
        return [require_pulumi(), *arguments, "--stack", self.stack.name]
