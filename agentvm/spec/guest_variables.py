"""The variables that a guest's `env` and `secrets` keys give to dev."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from agentvm.spec import work
from agentvm.spec.secrets import SecretName
from agentvm.spec.values import BadValueError

_REFUSED = {
    "HOME USER LOGNAME SHELL PATH PWD IFS SHLVL UID EUID PPID SHELLOPTS BASHOPTS BASH_VERSINFO": (
        "belongs to the shell",
        "remove it; to add to PATH, copy in a .bashrc with `home`",
    ),
    "BASH_ENV LD_PRELOAD LD_AUDIT CLAUDE_ENV_FILE CLAUDE_CODE_SHELL CLAUDE_CODE_SHELL_PREFIX": (
        "could run code that the guard never sees",
        "remove it, and set it for the one command that needs it",
    ),
}


def _check_names(variables: object) -> object:
    """Refuse what no variable of a guest may be called. This comes first, so that an error can safely name one."""
    for name in work.require_variables(variables):
        work.check_variable_name(name)
        if name.upper().startswith("AGENTVM_") or name == "PROXMOX_VE_API_TOKEN":
            raise BadValueError(f"{name} is agentvm's own, and never goes into a guest this way", "remove it")
        if name in work.CREDENTIALS:
            raise BadValueError(
                f"{name} would give everything in the guest your credential",
                f"write `api_key: true`, or pass `--env {name}` to the one command that needs it",
            )
        for names, (cause, fix) in _REFUSED.items():
            if name in names.split():
                raise BadValueError(f"{name} {cause}", fix)
    return variables


def _by_name(variables: dict[str, str]) -> dict[str, str]:
    return dict(sorted(variables.items()))  # Pulumi sorts keys, and the program must agree with the commands.


Env = Annotated[work.Variables, BeforeValidator(_check_names), AfterValidator(_by_name)]
SecretVariables = Annotated[dict[str, SecretName], BeforeValidator(_check_names), AfterValidator(_by_name)]
