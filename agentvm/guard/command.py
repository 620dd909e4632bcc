"""One simple command, with its words expanded."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from agentvm.guard.shell import Shell


class Command(NamedTuple):
    shell: "Shell"
    program: str
    arguments: list[str]
    stdin: str

    @property
    def name(self) -> str:
        return self.program.rpartition("/")[2].lower()  # macOS finds a program in any case.

    def reads(self, paths: Iterable[str], *, tree: bool = False) -> None:
        for path in filter(None, paths):
            self.shell.files.check_read(path, self.shell.cwd, tree=tree)

    def looks_at(self, paths: Iterable[str]) -> None:
        for path in filter(None, paths):
            self.shell.files.check_look(path, self.shell.cwd)

    def writes(self, paths: Iterable[str], *, tree: bool = False) -> None:
        for path in filter(None, paths):
            self.shell.files.check_write(path, self.shell.cwd, tree=tree)

    def resolve(self, path: str) -> str:
        return self.shell.files.resolve(path, self.shell.cwd)

    def text(self, path: str) -> str:
        return self.stdin if path in ("-", "/dev/stdin", "/dev/fd/0") else self.shell.files.text(path, self.shell.cwd)

    def within(self, directories: Iterable[str]) -> "Command":
        """The same in a subshell, which has entered each directory in turn."""
        shell = self.shell.fork()
        for directory in directories:
            shell.enter(directory)
        return self._replace(shell=shell)
