"""A simulated Bash that steps through a script without running anything, and passes each command to a checker.

Every branch of a conditional is checked. Variables, the working directory and piped output are tracked where the
script's text determines them. Otherwise they hold the placeholder UNKNOWN.
"""

import copy
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tree_sitter import Node

from agentvm.guard import policy, syntax, tokens, words
from agentvm.guard.denial import SECRET, TOKEN, UNKNOWN, DeniedError, UncheckableError
from agentvm.guard.paths import FileSystem

STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0")

_MAX_DEPTH = 24
_WORD_NODE_TYPES = {
    "word",
    "string",
    "concatenation",
    "expansion",
    "command_substitution",
    "process_substitution",
    "regex",
}
_ASSIGNMENT = re.compile(r"(\w+)(\[.*?\])?(\+?)=(.*)", re.DOTALL)


class Command(NamedTuple):
    """A program to check, with its expanded arguments, its input and the shell that would run it."""

    shell: "Shell"
    program: str
    arguments: list[str]
    stdin: str

    @property
    def name(self) -> str:
        return self.program.rpartition("/")[2].lower()  # On macOS, program names are not case-sensitive.

    def check_read(self, paths: Iterable[str], *, recursive: bool = False) -> None:
        for path in filter(None, paths):
            self.shell.files.check_read(path, self.shell.cwd, recursive=recursive)

    def check_list(self, paths: Iterable[str]) -> None:
        for path in filter(None, paths):
            self.shell.files.check_list(path, self.shell.cwd)

    def check_write(self, paths: Iterable[str], *, recursive: bool = False) -> None:
        for path in filter(None, paths):
            self.shell.files.check_write(path, self.shell.cwd, recursive=recursive)

    def resolve(self, path: str) -> str:
        return self.shell.files.resolve(path, self.shell.cwd)

    def read_text(self, path: str) -> str:
        return self.stdin if path in STDIN_PATHS else self.shell.files.read_text(path, self.shell.cwd)

    def after_cd(self, directories: Iterable[str]) -> "Command":
        """Return a copy of this command in a subshell that has changed to each of the directories in order."""
        shell = self.shell.fork()
        for directory in directories:
            shell.change_directory(directory)
        return self._replace(shell=shell)


class Shell:
    def __init__(
        self, cwd: str, files: FileSystem, check_command: Callable[[Command], str], *, allow_sudo: bool = False
    ) -> None:
        self.cwd, self.files, self._check_command, self.allow_sudo = cwd, files, check_command, allow_sudo
        self.variables = {name: [value] for name, value in os.environ.items()}
        self.variables |= {"HOME": [os.path.expanduser("~")], "PWD": [cwd], "IFS": [" "]}
        self.variables |= {name: [TOKEN] for name in tokens.variables()}
        self.variables |= {name: [SECRET] for name in policy.unprintable_variables()}
        self.functions: dict[str, Node] = {}
        self.starting_directory = cwd
        self._depth = 0

    def fork(self) -> "Shell":
        """Return a subshell with its own variables, functions and working directory, and the same simulated files."""
        if self._depth > _MAX_DEPTH:
            raise UncheckableError("the command nests too deeply")
        child = copy.copy(self)
        child.variables, child.functions, child._depth = dict(self.variables), dict(self.functions), self._depth + 1
        return child

    def run(self, script: str, stdin: str = "") -> str:
        """Simulate the script and return what it would print. Raise DeniedError if any command in it is denied."""
        printed = self._walk(syntax.parse(script), stdin)
        if TOKEN in printed and not self._depth:  # Only the outermost shell's output reaches the agent.
            raise DeniedError("credentials", 'this prints a credential. To see whether one is set, use [ -n "$NAME" ].')
        return printed

    def call(self, arguments: list[str], stdin: str = "") -> str:
        if not arguments:
            return ""
        if body := self.functions.pop(arguments[0], None):  # Removed while it runs, so that it cannot recurse.
            outer, self.variables["@"] = self.variables.get("@", [UNKNOWN]), arguments
            printed = self._walk(body, stdin)
            self.functions[arguments[0]], self.variables["@"] = body, outer
            return printed
        command = Command(self, arguments[0], arguments[1:], stdin)
        with self.files.running(command.name):
            return self._check_command(command)

    def change_directory(self, directory: str) -> None:
        self.files.enter(directory, self.cwd)
        self.variables["OLDPWD"] = [self.cwd]
        self.cwd = os.path.normpath(os.path.join(self.cwd, directory))
        self.variables["PWD"] = [self.cwd]

    def command_substitution(self, script: str) -> str:
        """Check the script inside `$(...)`, and return what it would print."""
        return self.fork().run(f"cat {script}" if script.lstrip().startswith("<") else script).rstrip("\n")

    def process_substitution(self, script: str) -> str:
        """Check the script inside `<(...)`, and return the path of a simulated file that holds its output."""
        name = f"/pipe/{len(self.files.written)}"
        self.files.written[name] = self.fork().run(script, UNKNOWN)
        return name

    def _walk(self, node: Node, stdin: str, redirects: tuple[Node, ...] = ()) -> str:
        """Simulate a syntax node and return its output. In a list or pipeline, `redirects` go to the last command."""
        children = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self._walk(body, stdin, (*(child for child in children if child != body), *redirects))
            case "list":
                while children[0].type == "list":  # Unnest `a && b && ...`, to stay under Python's recursion limit.
                    children[:1] = [child for child in children[0].named_children if child.type != "comment"]
                return "".join(self._walk(c, stdin, redirects if c is children[-1] else ()) for c in children)
            case "pipeline":
                for child in children:
                    stdin = self.fork()._walk(child, stdin, redirects if child is children[-1] else ())
                return stdin
            case "negated_command":
                return self._walk(children[0], stdin, redirects)
            case "command" | "redirected_statement":
                return self._walk_command(node, stdin, redirects)
        stdin, targets, _ = self._apply_redirects(redirects, stdin)
        return self._write_output(self._walk_compound(node, children, stdin), targets)

    def _walk_compound(self, node: Node, children: list[Node], stdin: str) -> str:
        shell = self
        match node.type:
            case "variable_assignment":
                self._assign_variable(node)
                return ""
            case "function_definition":
                self.fork()._walk(node.children_by_field_name("body")[0], "", tuple(children[2:]))
                self.functions[syntax.text(children[0])] = children[1]
                return ""
            case "for_statement":
                listed = node.children_by_field_name("value")
                values = self._expand_words(listed) if listed else self.variables.get("@", [])[1:]
                return self._walk_loop(syntax.text(children[0]), values, children[-1], stdin)
            case "while_statement" if reads := re.search(r"\bread (?:-\w+ (?:'' )?)*(\w+)$", syntax.text(children[0])):
                self._walk(children[0], stdin)
                return self._walk_loop(reads[1], stdin.splitlines(), children[-1], "")
            case "file_redirect":
                self._apply_redirects((node,), stdin)
                return ""
            case "subshell":
                shell = self.fork()
            case kind if kind in _WORD_NODE_TYPES:
                words.expand_unsplit(syntax.text(node), self)
                return ""
        return "".join(shell._walk(child, stdin) for child in children)

    def _walk_loop(self, name: str, values: list[str], body: Node, stdin: str) -> str:
        printed = []
        for value in dict.fromkeys(values or [UNKNOWN]):
            self.variables[name] = [value]
            printed.append(self._walk(body, stdin))
        return "".join(printed)

    def _walk_command(self, node: Node, stdin: str, redirects: tuple[Node, ...]) -> str:
        def children_of_type(*kinds: str) -> list[Node]:
            return [child for child in node.children if child.type in kinds]

        word_nodes = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        if syntax.spans_lines(word_nodes):
            raise UncheckableError("it is not clear where a command ends")
        arguments = self._expand_words(word_nodes)
        stdin, targets, extra_arguments = self._apply_redirects((*children_of_type("file_redirect"), *redirects), stdin)
        shell = self.fork() if children_of_type("variable_assignment") and arguments else self
        for child in children_of_type("variable_assignment", "subshell"):
            shell._walk(child, stdin)
        return self._write_output(shell.call(arguments + extra_arguments, stdin), targets)

    def _apply_redirects(self, nodes: tuple[Node, ...], stdin: str) -> tuple[str, list[tuple[str, bool]], list[str]]:
        """Check redirections. Return the new stdin, the (path, is_append) outputs, and arguments like `b` in `>a b`."""
        targets, extra_arguments = [], []
        for redirect in nodes:
            operator = next(child.type for child in redirect.children if not child.is_named)
            word, *more = syntax.join_words(redirect.children_by_field_name("destination")) or [""]
            extra_arguments += [argument for argument_word in more for argument in words.expand(argument_word, self)]
            if word.startswith((f"'{syntax.HERE_TEXT}", f"'{syntax.HERE_TEMPLATE}")):
                body = words.expand_unsplit(word, self)
                stdin = body[1:] if body[0] == syntax.HERE_TEXT else words.expand_heredoc(body[1:], self)
                continue
            for path in words.expand(word, self):
                if operator == "<":
                    self.files.check_read(path, self.cwd)
                    stdin = self.files.read_text(path, self.cwd)
                elif not (operator.endswith("&") and path.isdigit()):
                    self.files.check_write(path, self.cwd)
                    if not syntax.text(redirect).startswith("2"):
                        targets.append((self.files.resolve(path, self.cwd), operator.endswith(">>")))
        return stdin, targets, extra_arguments

    def _write_output(self, printed: str, targets: list[tuple[str, bool]]) -> str:
        for path, appended in targets:
            if path != os.devnull:
                self.files.written[path] = (self.files.written.get(path, f"{UNKNOWN}\n") if appended else "") + printed
        return "" if targets else printed

    def _assign_variable(self, node: Node) -> None:
        if not (parsed := _ASSIGNMENT.fullmatch(syntax.text(node).strip())):
            raise UncheckableError("an assignment in the command does not parse as Bash")
        name, index, adds, word = parsed.groups()
        words.expand_unsplit(index or "", self)
        before = self.variables.get(name, []) if adds or index else []
        if (value := node.child_by_field_name("value")) and value.type == "array":
            self.variables[name] = before + self._expand_words([c for c in value.named_children if c.type != "comment"])
        else:
            new = words.expand_unsplit(word, self)
            self.variables[name] = [*before, new] if index else ["".join(before) + new]

    def _expand_words(self, nodes: list[Node]) -> list[str]:
        return [argument for word in syntax.join_words(nodes) for argument in words.expand(word, self)]
