from typing import Annotated

import typer

from agentvm.cli.options import AllStacksOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_result, print_table
from agentvm.errors import InputError

group = typer.Typer(no_args_is_help=True, help="The stack's secrets, which are encrypted in its file.")

_Name = Annotated[
    str, typer.Argument(metavar="NAME", help="Its name. An API key is PROVIDER_api_key, such as anthropic_api_key.")
]


# Typer would print an extra argument in its own error, and that argument is probably the secret.
@group.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def set_secret(
    context: typer.Context,
    name: _Name,
    command: Annotated[
        str | None, typer.Option("--command", metavar="COMMAND", help="Store what this shell command prints.")
    ] = None,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Store a secret, from a prompt, standard input or a command."""
    from agentvm.operations import secrets
    from agentvm.spec import secret_uses

    if context.args:
        raise InputError(
            "`secret set` takes a name alone, since other users can read a command's arguments",
            "type the value at the prompt, pipe it in, or add --command 'gh auth token'",
        )
    if all_stacks:
        _set_in_all_stacks(name, command, as_json)
        return
    secret = secrets.store(deployment := open_deployment(stack), name, command)
    if any(use.machine for use in secret_uses.uses(deployment.stack) if use.secret == secret.name):
        next_step = "Run `agentvm up` to deliver it."
    else:
        next_step = "No machine gets it." if secret.used_by else "Nothing in the stack uses it yet."
    print_result(as_json, vars(secret), f"Stored {secret.name}. {next_step}")


def _set_in_all_stacks(name: str, command: str | None, as_json: bool) -> None:
    from agentvm.operations import secrets
    from agentvm.operations.all_stacks import Stacks, with_new_members
    from agentvm.project import Project

    stored = secrets.store_in_all(stacks := Stacks.load(with_new_members(Project.find())), name, command)
    report = {
        "stacks": [{"stack": stack, **vars(each)} for stack, each in stored.items()],
        "failed": stacks.skipped_json(),
    }
    print_result(
        as_json, report, f"Stored it in {', '.join(stored) or 'no stack'}. `agentvm up --all-stacks` delivers it."
    )
    stacks.require_all()


@group.command("list")
def list_secrets(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the secrets' names, and what uses each."""
    from agentvm.operations import secrets

    found = secrets.list_secrets(open_deployment(stack))
    if as_json:
        print_json({"secrets": list(map(vars, found))})
    elif found:
        rows = [(each.name, "set" if each.is_set else "absent", ", ".join(each.used_by)) for each in found]
        print_table(("Secret", "State", "Used by"), rows)
    else:
        print("The stack has no secrets. `agentvm secret set NAME` stores one.")


@group.command("rm")
def remove(name: _Name, stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Delete a secret from the stack file."""
    from agentvm.operations import secrets

    secret = secrets.remove(open_deployment(stack), name)
    text = f"Removed {secret.name}."
    if secret.used_by:
        text += f" Set it again, or remove {' and '.join(secret.used_by)}; then run `agentvm up`."
    print_result(as_json, vars(secret), text)
