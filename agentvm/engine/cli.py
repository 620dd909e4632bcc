"""Running the Pulumi CLI for one stack, with the backend and passphrase that the stack is bound to."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentvm import files, process
from agentvm.engine import backends, binding, events, passphrases, stack_file, state
from agentvm.engine.binary import own_pulumi_home, require_pulumi
from agentvm.engine.binding import OWN_ENGINE, Binding
from agentvm.engine.resources import PlannedChange, Resource
from agentvm.errors import AgentvmError, FailedError
from agentvm.project import program
from agentvm.project.layout import StackFiles
from agentvm.text import tail

TOKEN_VARIABLE = "PROXMOX_VE_API_TOKEN"

_RETRY = "correct that, then run the command again"
_STOPPING = events.Message("info", "Stopping once the steps that have begun are done. A second Ctrl-C stops at once.")


class Engine:
    def __init__(
        self, stack: StackFiles, host_variables: dict[str, str] | None = None, moving_to: Binding | None = None
    ) -> None:
        """To move the state, pass the new binding as `moving_to`. It is used without being checked or stored."""
        self.stack = stack
        self._project = stack.project
        self._host_variables = host_variables or {}
        self._moving_to = moving_to

    def environment(self) -> dict[str, str]:
        """Return Pulumi's environment variables. Raise if the backend, project name or passphrase has changed."""
        bound = self._binding()
        variables = {"PULUMI_SKIP_UPDATE_CHECK": "true", **self._host_variables}
        if not shutil.which("pulumi"):
            variables["PATH"] = f"{own_pulumi_home() / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        if bound.backend == backends.OWN:
            self._project.private("state").mkdir(exist_ok=True)
        variables[backends.VARIABLE] = backends.url(self._project, bound.backend)
        if bound.own_passphrase and not passphrases.from_environment(self._project):
            variables[passphrases.FILE_VARIABLE] = str(self._project.private("passphrase"))
        return variables

    def select(self) -> None:
        """Select the stack in Pulumi, creating it if it is new, so that plain `pulumi` commands work on it."""
        bound = self._binding()
        # Read the state first, so that a damaged state file is reported by agentvm's error, which names the file.
        current = bound.location(self.stack).read()
        if self.stack.joined and not (current or self._moving_to):
            raise binding.missing_state_error(self.stack)
        bound.location(self.stack).delete_truncated_metadata()
        program.provide_environment(self._project)
        with stack_file.preserve_formatting(self.stack):
            self._output("stack", "select", "--create")
        if not self._moving_to:
            binding.record_with_salt(self.stack, bound)
            state.back_up_state(self.stack, current)

    def back_up_state(self) -> None:
        """Back up the stack's state. Call this after any Pulumi command that may have changed the state."""
        with suppress(AgentvmError, OSError):  # A failed backup must not hide the result of the Pulumi command.
            state.back_up_state(self.stack, self._binding().location(self.stack).read())

    def show(self, *arguments: str, variables: dict[str, str] | None = None) -> None:
        """Run a Pulumi command with its output on the user's terminal, and raise if it fails."""
        env = self._child_environment() | (variables or {})
        status = process.attach(self._command(arguments), env=env, cwd=self._project.root)
        self.back_up_state()
        if status:
            raise FailedError(f"`pulumi {arguments[0]}` failed", "correct the error above, then run the command again")

    @property
    def log(self) -> Path:
        """Return the file that holds Pulumi's output from the last call of `follow`."""
        return self.stack.private("logs", "pulumi.log")

    def follow(
        self, *arguments: str, on_event: Callable[[events.Event], None], variables: dict[str, str] | None = None
    ) -> list[FailedError]:
        """Run `up` or `destroy` with its output in `log`, and pass on its events. Return its errors if it fails."""
        messages: list[events.Message] = []

        def receive(event: events.Event) -> None:
            if isinstance(event, events.Message):
                messages.append(event)
            on_event(event)

        env = self._child_environment() | events.VARIABLES | (variables or {})
        files.write(self.log, b"", 0o600)
        # Pulumi writes only to files, so it can finish and save its state even if agentvm is killed.
        with self.log.open("ab") as log, events.following(receive) as descriptor:
            options = ("--non-interactive", "--color=never", f"--event-log=/dev/fd/{descriptor}")
            command = self._command((*arguments, *options))
            status = process.attach(
                command,
                env=env,
                cwd=self._project.root,
                output=log,
                pass_fds=[descriptor],
                on_interrupt=lambda: on_event(_STOPPING),
            )
            self.back_up_state()
        if not status:
            return []
        # Pulumi sends no event for a failure before or after its engine runs, such as a state that it cannot save.
        last_output = f"`pulumi {arguments[0]}` exited with status {status}:\n{tail(self.log.read_bytes(), 5)}"
        return events.failures(messages, _RETRY) or [FailedError(last_output, _RETRY)]

    def preview(self, *, refresh: bool = True) -> list[PlannedChange]:
        """Return what `up` would do. Without `refresh`, this goes by the state, and so does not show drift."""
        result = self._run("preview", "--json", *([] if refresh else ["--refresh=false"]))
        try:
            report = json.loads(result.stdout)
        except ValueError:
            report = {}
        if result.returncode:
            messages = filter(None, map(events.parse_diagnostic, report.get("diagnostics", [])))
            errors = events.failures(messages, _RETRY) or [FailedError(tail(result.stderr, 20), _RETRY)]
            causes = "\n".join(error.cause for error in errors)
            raise FailedError(f"nothing was changed, as the preview failed:\n{causes}", errors[0].fix)
        return [PlannedChange(step["op"], Resource({"urn": step["urn"]})) for step in report.get("steps", [])]

    def state(self, *, show_secrets: bool = False) -> dict[str, Any]:
        """Return the stack's state as `pulumi stack export` prints it."""
        checkpoint: dict[str, Any] = json.loads(self._output("stack", "export", f"--show-secrets={show_secrets}"))
        return checkpoint

    def resources(self) -> list[Resource]:
        """Return the resources that the stack's state lists. If the state is a file, Pulumi is not run for this."""
        current = self._binding().location(self.stack).read()
        return current.resources if current else []

    def import_state(self, checkpoint: dict[str, Any]) -> None:
        self._output("stack", "import", stdin=json.dumps(checkpoint).encode())

    def stored_token(self) -> str | None:
        """Return the decrypted API token from the stack file, or None if the file has no token."""
        return self.secrets(["agentvm:token"]).get("agentvm:token", "").strip() or None

    def secrets(self, keys: Collection[str]) -> dict[str, str]:
        """Return the decrypted values of those of the keys that the stack file has."""
        encrypted = {key: value for key, value in stack_file.encrypted_values(self.stack).items() if key in keys}
        if not encrypted:
            return {}
        # Decrypt without the stack's backend if possible, so that everyday commands work while it is unreachable.
        if salt := passphrases.salt_of(self.stack):
            candidates = [passphrases.from_environment(self._project), passphrases.generated(self._project)]
            for passphrase in filter(None, candidates):
                if plaintexts := passphrases.decrypt_all(tuple(encrypted.values()), salt, passphrase):
                    return dict(zip(encrypted, plaintexts, strict=True))
        config = json.loads(self._output("config", "--show-secrets", "--json"))
        return {key: config[key]["value"] for key in encrypted}

    def secret(self, key: str) -> str:
        return self._output("config", "get", key).strip()

    def set_secret(self, key: str, value: str) -> None:
        """Encrypt a value into the stack file. Pulumi gets it on stdin, since other users can see command lines."""
        passphrases.refuse_empty(self.stack)
        with stack_file.copy_for_setting(self.stack, key) as copy:
            # Pulumi drops one line end from its input. Give it one, so that it leaves the value's own alone.
            self._output("config", "set", "--secret", key, f"--config-file={copy}", stdin=f"{value}\n".encode())

    def _output(self, *arguments: str, stdin: bytes = b"") -> str:
        result = self._run(*arguments, stdin=stdin)
        if not result.returncode:
            return result.stdout.decode()
        raise FailedError(f"pulumi {' '.join(arguments[:2])}: {tail(result.stderr, 5)}", "run `agentvm doctor`")

    def _run(self, *arguments: str, stdin: bytes = b"") -> process.Result:
        variables = self._child_environment()  # This comes first to report wrong settings even if Pulumi is missing.
        command = self._command(("--non-interactive", *arguments))
        return process.run(command, stdin=stdin, check=False, env=variables, cwd=self._project.root)

    def _child_environment(self) -> dict[str, str]:
        """Return `environment()` plus any API token saved by `join`. `agentvm env` prints only `environment()`."""
        token = None if os.environ.get(TOKEN_VARIABLE) else self.stack.kept_token()
        saved_token = {TOKEN_VARIABLE: token} if token and not self._encrypted_token() else {}
        return self.environment() | saved_token | {OWN_ENGINE: "1"}

    def _binding(self) -> Binding:
        return self._moving_to or binding.require(self.stack)

    def _encrypted_token(self) -> object:
        return (stack_file.read(self.stack).get("config") or {}).get("agentvm:token")

    def _command(self, arguments: tuple[str, ...]) -> process.Command:
        if arguments[0] == "destroy":
            # Without `--target`, Pulumi advises running `stack rm`, which deletes the stack file. `**` targets all.
            arguments = (*arguments, "--target=**")
        return [require_pulumi(), *arguments, "--stack", self.stack.name]
