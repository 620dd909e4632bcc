"""The rule for find, which works out the names that it may match, and checks what it does with them."""

import fnmatch
import os

from agentvm.guard import policy, removal
from agentvm.guard.denial import EVERY_FILE, UNKNOWN
from agentvm.guard.shell import Command

_CREDENTIAL_FILE_NAMES = ("id_rsa", "id_ed25519", "id_ecdsa", "credentials", "hosts.yml", ".credentials.json")
_NAME_TESTS = ("-name", "-iname", "-path")
_OTHER_NARROW_TESTS = ("-ipath", "-wholename", "-regex", "-iregex", "-lname", "-empty", "-xtype", "-inum", "-samefile")
_RUNNERS = ("-exec", "-execdir", "-ok", "-okdir")


def _check_find(command: Command) -> str:
    arguments = [word for word in command.arguments if word not in ("-H", "-L", "-P")]
    first_test = next((n for n, word in enumerate(arguments) if word.startswith(("-", "(", "!"))), len(arguments))
    roots = arguments[:first_test] or ["."]
    command.check_list(roots)
    tests = _positive_tests(arguments)
    matches = _possible_matches(command, roots, [value for test, value in tests if test in _NAME_TESTS])
    everything = [os.path.join(root, EVERY_FILE) for root in roots] if _matches_most_files(tests) else []
    for n, word in enumerate(arguments):
        if word == "-delete":
            command.check_write(matches)
            removal.check_removal(command, matches + everything, recursive=False)
        elif word in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            command.check_write(arguments[n + 1 : n + 2])
        elif word in _RUNNERS:
            end = next((m for m in range(n, len(arguments)) if arguments[m] in (";", "+")), len(arguments))
            for path in matches + everything:
                command.shell.fork().call([part.replace("{}", path) for part in arguments[n + 1 : end]])
            everything = []  # The command is also a test: what follows applies only to the files that pass it.
    return "".join(f"{path}\n" for path in matches + everything)


def _positive_tests(arguments: list[str]) -> list[tuple[str, str]]:
    """Return each word with the one after it, except where it is negated or pruned, and so selects no file."""
    tests, padded, negated_depth = [], ["", *arguments, "", ""], 0
    for before, word, value, after in zip(padded, padded[1:], padded[2:], padded[3:], strict=False):
        is_negated = before in ("!", "-not")
        if negated_depth or (is_negated and word == "("):
            negated_depth += (word == "(") - (word == ")")
        elif not is_negated and after != "-prune":
            tests.append((word, value))
    return tests


def _matches_most_files(tests: list[tuple[str, str]]) -> bool:
    """Return whether the tests leave in files of every name. A test of age or size does, and so reaches into .git."""
    words = {test for test, _ in tests}
    if any(test in _OTHER_NARROW_TESTS or (test in _NAME_TESTS and value.strip("*./")) for test, value in tests):
        return False
    keeps_pruned = "-prune" in words and not words & {"-o", "-or"}  # As in `-name build -prune -exec rm -r {} +`.
    return not (keeps_pruned or ("-type", "l") in tests or ("-maxdepth" in words and ("-type", "f") in tests))


def _possible_matches(command: Command, roots: list[str], patterns: list[str]) -> list[str]:
    names = [policy.env_file_matching(pattern) or pattern.replace("*", UNKNOWN) for pattern in patterns] or [UNKNOWN]
    if any(map(policy.env_file_matching, patterns)):
        command.shell.files.leave_checkout()  # The pattern matches files in any directory.
    matches = [os.path.join(root, name) for root in roots for name in names]
    wants_keys = any(fnmatch.filter(_CREDENTIAL_FILE_NAMES, pattern) for pattern in patterns or ["*"])
    if wants_keys and any(command.shell.files.contains_credentials(root, command.shell.cwd) for root in roots):
        matches.append(os.path.expanduser("~/.ssh"))
    return matches


RULES = {"find": _check_find}
