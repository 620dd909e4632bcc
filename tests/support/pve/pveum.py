"""Applies `pveum` and `pvesm` command lines, checked against the schema of the API calls that they stand for."""

import re
import shlex
import time

from fakepve import PveError, schema

from tests.support.pve.access import ROOT
from tests.support.pve.core import Core, between_requests

# words -> method, path, positional parameters, fixed parameters
COMMANDS = {
    "pveum role add": ("POST", "/access/roles", ["roleid"], {}),
    "pveum role modify": ("PUT", "/access/roles/{roleid}", ["roleid"], {}),
    "pveum role delete": ("DELETE", "/access/roles/{roleid}", ["roleid"], {}),
    "pveum user add": ("POST", "/access/users", ["userid"], {}),
    "pveum user delete": ("DELETE", "/access/users/{userid}", ["userid"], {}),
    "pveum user token add": ("POST", "/access/users/{userid}/token/{tokenid}", ["userid", "tokenid"], {}),
    "pveum user token remove": ("DELETE", "/access/users/{userid}/token/{tokenid}", ["userid", "tokenid"], {}),
    "pveum acl modify": ("PUT", "/access/acl", ["path"], {}),
    "pveum acl delete": ("PUT", "/access/acl", ["path"], {"delete": 1}),
    "pveum pool add": ("POST", "/pools", ["poolid"], {}),
    "pveum pool modify": ("PUT", "/pools", ["poolid"], {}),
    "pveum pool delete": ("DELETE", "/pools", ["poolid"], {}),
    "pvesm add": ("POST", "/storage", ["type", "storage"], {}),
    "pvesm remove": ("DELETE", "/storage/{storage}", ["storage"], {}),
}


def _expand_dates(line):
    """Expand `$(date ...)`, the only substitution that the commands need the node's shell for."""
    return re.sub(r"\$\(date -d '(\d+) hour' \+%s\)", lambda found: str(int(time.time()) + 3600 * int(found[1])), line)


def _run_to_completion(handler, values):
    """Run one of fakepve's handlers for pools and storages, which are coroutines that never wait."""
    try:
        handler(values, ROOT).send(None)
    except StopIteration:
        return
    raise AssertionError(f"{handler} waits")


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
        """Run the commands as root, and return the last token that they made, as `user@realm!name=secret`."""
        token = None
        script = lines if isinstance(lines, str) else "\n".join(lines)
        for line in script.replace("\\\n", " ").splitlines():
            if words := shlex.split(_expand_dates(line), comments=True):
                try:
                    made = self._pveum(words)
                except PveError as error:
                    raise ValueError(f"{line}: {error.message} {error.errors or ''}") from None
                token = f"{made['full-tokenid']}={made['value']}" if made else token
        return token

    def _pveum(self, words):
        for command, (method, path, positional, fixed) in COMMANDS.items():
            if words[: (length := len(command.split()))] == command.split():
                parameters = schema.load().paths[path][method]["parameters"]
                given = _parse(words[length:], positional, parameters["properties"])
                values, errors = schema.validate(parameters, given | fixed)
                if errors:
                    raise PveError(400, "Parameter verification failed.", errors)
                if call := self._identity_calls().get((method, path)):
                    return call(values)
                routes = [*self._routes_pools(), *self._routes_storage()]
                return _run_to_completion(next(route[2] for route in routes if route[:2] == (method, path)), values)
        raise PveError(400, "not a pveum command that the fake knows")
