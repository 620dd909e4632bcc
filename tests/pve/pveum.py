"""Applies `pveum` command lines, checked against the schema of the API calls that they stand for."""

import shlex

from fakepve import PveError, schema

from tests.pve.core import Core, between_requests

# words -> method, path, positional parameters, fixed parameters
COMMANDS = {
    ("role", "add"): ("POST", "/access/roles", ["roleid"], {}),
    ("role", "modify"): ("PUT", "/access/roles/{roleid}", ["roleid"], {}),
    ("user", "add"): ("POST", "/access/users", ["userid"], {}),
    ("user", "token", "add"): ("POST", "/access/users/{userid}/token/{tokenid}", ["userid", "tokenid"], {}),
    ("acl", "modify"): ("PUT", "/access/acl", ["path"], {}),
    ("acl", "delete"): ("PUT", "/access/acl", ["path"], {"delete": 1}),
}


def _parse(words, positional, declared):
    values, words, positional = {}, list(words), list(positional)
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            if not positional:
                raise ValueError("too many arguments")
            values[positional.pop(0)] = word
            continue
        option, equals, value = word.lstrip("-").partition("=")
        if not equals:
            value = words.pop(0) if words and not words[0].startswith("-") else "1"
        if option != "output-format":
            # Getopt takes any unambiguous prefix, which is why `--role` and `--user` work.
            fits = [name for name in declared if name.startswith(option)]
            values[fits[0] if len(fits) == 1 else option] = value
    return values


class Pveum(Core):
    @between_requests
    def pveum(self, lines):
        """Run the lines as root would. Returns the last token made, as `user@realm!name=secret`."""
        token = None
        script = lines if isinstance(lines, str) else "\n".join(lines)
        for line in script.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                try:
                    made = self._pveum(words)
                except PveError as error:
                    raise ValueError(f"{line}: {error.message} {error.errors or ''}") from None
                token = f"{made['full-tokenid']}={made['value']}" if made else token
        return token

    def _pveum(self, words):
        for command, (method, path, positional, fixed) in COMMANDS.items():
            if tuple(words[: len(command) + 1]) == ("pveum", *command):
                parameters = schema.load().paths[path][method]["parameters"]
                given = _parse(words[len(command) + 1 :], positional, parameters["properties"])
                values, errors = schema.validate(parameters, given | fixed)
                if errors:
                    raise PveError(400, "Parameter verification failed.", errors)
                return self._identity_calls()[method, path](values)
        raise PveError(400, "not a pveum command that the fake knows")
