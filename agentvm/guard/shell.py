"""Walks a script as Bash would run it, running nothing, and has each command checked.

Every branch is taken. Variables, the directory and what one command prints for the next are followed as far as the
text tells them; the rest is UNKNOWN.
"""

import copy
import os
import re

from tree_sitter import Node

from agentvm.guard import policy, programs, syntax, words
from agentvm.guard.command import Command
from agentvm.guard.denial import SECRET, UNKNOWN, UncheckedError
from agentvm.guard.paths import Files

_DEEPEST = 24
_WORDS = {"word", "string", "concatenation", "expansion", "command_substitution", "process_substitution", "regex"}
_ASSIGNMENT = re.compile(r"(\w+)(\[.*?\])?(\+?)=(.*)", re.DOTALL)


class Shell:
    def __init__(self, cwd: str, *, allow_sudo: bool = False) -> None:
        self.cwd, self.allow_sudo = cwd, allow_sudo
        self.files = Files()
        self.variables = {name: [value] for name, value in os.environ.items()}
        self.variables |= {"HOME": [os.path.expanduser("~")], "PWD": [cwd], "IFS": [" "]}
        self.variables |= {name: [SECRET] for name in policy.SECRET_VARIABLES if not policy.IN_GUEST}
        self.functions: dict[str, Node] = {}
        self._depth = 0

    def fork(self) -> "Shell":
        """A subshell: nothing that it sets outlasts it, bar files."""
        if self._depth > _DEEPEST:
            raise UncheckedError("the command nests too deeply")
        child = copy.copy(self)
        child.variables, child.functions, child._depth = dict(self.variables), dict(self.functions), self._depth + 1
        return child

    def run(self, script: str, stdin: str = "") -> str:
        """Raises DeniedError, or returns what the script would print."""
        return self._walk(syntax.parse(script), stdin)

    def call(self, arguments: list[str], stdin: str = "") -> str:
        if not arguments:
            return ""
        if body := self.functions.pop(arguments[0], None):  # Out of the way, so that recursion ends.
            outer, self.variables["@"] = self.variables.get("@", [UNKNOWN]), arguments
            printed = self._walk(body, stdin)
            self.functions[arguments[0]], self.variables["@"] = body, outer
            return printed
        return programs.check(Command(self, arguments[0], arguments[1:], stdin))

    def enter(self, directory: str) -> None:
        self.variables["OLDPWD"] = [self.cwd]
        self.cwd = os.path.normpath(os.path.join(self.cwd, directory))
        self.variables["PWD"] = [self.cwd]

    def output(self, script: str) -> str:
        return self.fork().run(f"cat {script}" if script.lstrip().startswith("<") else script).rstrip("\n")

    def pipe(self, script: str) -> str:
        name = f"/pipe/{len(self.files.written)}"
        self.files.written[name] = self.fork().run(script, UNKNOWN)
        return name

    def _walk(self, node: Node, stdin: str, redirects: tuple[Node, ...] = ()) -> str:
        """The grammar hangs redirections on a whole list or pipeline, where Bash gives them to its last command."""
        children = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self._walk(body, stdin, (*(child for child in children if child != body), *redirects))
            case "list":
                while children[0].type == "list":  # A long chain nests to the left, deeper than Python may.
                    children[:1] = [child for child in children[0].named_children if child.type != "comment"]
                return "".join(self._walk(c, stdin, redirects if c is children[-1] else ()) for c in children)
            case "pipeline":
                for child in children:
                    stdin = self.fork()._walk(child, stdin, redirects if child is children[-1] else ())
                return stdin
            case "negated_command":
                return self._walk(children[0], stdin, redirects)
            case "command" | "redirected_statement":
                return self._command(node, stdin, redirects)
        stdin, targets, _ = self._redirect(redirects, stdin)
        return self._deliver(self._compound(node, children, stdin), targets)

    def _compound(self, node: Node, children: list[Node], stdin: str) -> str:
        shell = self
        match node.type:
            case "variable_assignment":
                self._assign(node)
                return ""
            case "function_definition":
                self.fork()._walk(node.children_by_field_name("body")[0], "", tuple(children[2:]))
                self.functions[syntax.text(children[0])] = children[1]
                return ""
            case "for_statement":
                listed = node.children_by_field_name("value")
                values = self._expand(listed) if listed else self.variables.get("@", [])[1:]
                return self._loop(syntax.text(children[0]), values, children[-1], stdin)
            case "while_statement" if reads := re.search(r"\bread (?:-\w+ (?:'' )?)*(\w+)$", syntax.text(children[0])):
                self._walk(children[0], stdin)
                return self._loop(reads[1], stdin.splitlines(), children[-1], "")
            case "file_redirect":
                self._redirect((node,), stdin)
                return ""
            case "subshell":
                shell = self.fork()
            case kind if kind in _WORDS:
                words.expand_whole(syntax.text(node), self)
                return ""
        return "".join(shell._walk(child, stdin) for child in children)

    def _loop(self, name: str, values: list[str], body: Node, stdin: str) -> str:
        printed = []
        for value in dict.fromkeys(values or [UNKNOWN]):
            self.variables[name] = [value]
            printed.append(self._walk(body, stdin))
        return "".join(printed)

    def _command(self, node: Node, stdin: str, redirects: tuple[Node, ...]) -> str:
        def of_type(*kinds: str) -> list[Node]:
            return [child for child in node.children if child.type in kinds]

        spelt = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        if syntax.spans_lines(spelt):
            raise UncheckedError("it is not clear where a command ends")
        arguments = self._expand(spelt)
        stdin, targets, strays = self._redirect((*of_type("file_redirect"), *redirects), stdin)
        shell = self.fork() if of_type("variable_assignment") and arguments else self
        for child in of_type("variable_assignment", "subshell"):
            shell._walk(child, stdin)
        return self._deliver(shell.call(arguments + strays, stdin), targets)

    def _redirect(self, redirects: tuple[Node, ...], stdin: str) -> tuple[str, list[tuple[str, bool]], list[str]]:
        """The input, the files that take the output and whether at their end, and arguments that stood among them."""
        targets, strays = [], []
        for redirect in redirects:
            operator = next(child.type for child in redirect.children if not child.is_named)
            word, *more = syntax.words(redirect.children_by_field_name("destination")) or [""]
            strays += [argument for stray in more for argument in words.expand(stray, self)]
            if word.startswith((f"'{syntax.HERE_TEXT}", f"'{syntax.HERE_TEMPLATE}")):
                body = words.expand_whole(word, self)
                stdin = body[1:] if body[0] == syntax.HERE_TEXT else words.expand_template(body[1:], self)
                continue
            for path in words.expand(word, self):
                if operator == "<":
                    self.files.check_read(path, self.cwd)
                    stdin = self.files.text(path, self.cwd)
                elif not (operator.endswith("&") and path.isdigit()):
                    self.files.check_write(path, self.cwd)
                    if not syntax.text(redirect).startswith("2"):
                        targets.append((self.files.resolve(path, self.cwd), operator.endswith(">>")))
        return stdin, targets, strays

    def _deliver(self, printed: str, targets: list[tuple[str, bool]]) -> str:
        for path, appended in targets:
            if path != os.devnull:
                self.files.written[path] = (self.files.written.get(path, f"{UNKNOWN}\n") if appended else "") + printed
        return "" if targets else printed

    def _assign(self, node: Node) -> None:
        if not (found := _ASSIGNMENT.fullmatch(syntax.text(node).strip())):
            raise UncheckedError("an assignment in the command does not parse as Bash")
        name, index, adds, word = found.groups()
        words.expand_whole(index or "", self)
        before, value = self.variables.get(name, []) if adds or index else [], node.child_by_field_name("value")
        if value and value.type == "array":
            self.variables[name] = before + self._expand([c for c in value.named_children if c.type != "comment"])
        else:
            new = words.expand_whole(word, self)
            self.variables[name] = [*before, new] if index else ["".join(before) + new]

    def _expand(self, nodes: list[Node]) -> list[str]:
        return [argument for word in syntax.words(nodes) for argument in words.expand(word, self)]
