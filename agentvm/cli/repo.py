from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.options import GuestOption, JsonOption, StackOption, open_deployment, parse_option
from agentvm.cli.output import print_json, print_table
from agentvm.errors import AgentvmError, FailedError

if TYPE_CHECKING:
    from agentvm.work.deploy_keys.record import DeployKey

group = typer.Typer(help="Deploy keys, with which a guest fetches from a forge by itself.", no_args_is_help=True)

KeyArgument = Annotated[str, typer.Argument(metavar="URL|NAME|FINGERPRINT")]


@group.command()
def add(
    url_text: Annotated[str, typer.Argument(metavar="URL", help="The repository's HTTPS or SSH URL.")],
    guest: GuestOption = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Its name in ~/work.")] = None,
    register: Annotated[bool, typer.Option("--register", help="Add the key, read-only, with your `gh`.")] = False,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a deploy key for one repository in the guest, and clone with it. It is safe to repeat."""
    from agentvm.operations import repo
    from agentvm.spec.work import RepoUrl

    url = parse_option("URL", RepoUrl.parse, url_text)
    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    key, cloned = repo.add(deployment, machine, url, name, register=register, interactive=not as_json)
    if as_json:
        print_json(_key_json(machine.name, key) | {"cloned": cloned})
    elif cloned:
        print(f"{url.identity} is at {machine.name}:~/work/{key.name}, with the key {key.fingerprint}.")
    if not cloned:
        raise FailedError(f"{url.host} does not accept the key for {url.path} yet", "add it there, then run this again")


@group.command()
def remove(
    key_name: KeyArgument, guest: GuestOption = None, stack: StackOption = None, as_json: JsonOption = False
) -> None:
    """Delete a deploy key from the guest, and say where to revoke it. The clone stays."""
    from agentvm.work.deploy_keys import forge, grant, keyring

    deployment = open_deployment(stack)
    machine = deployment.machine(guest)
    # Show where to revoke the key on the git server first: that matters most if the guest proves unreachable.
    keys = grant.withdraw(deployment.files, machine.name, key_name)
    if as_json:
        print_json({"keys": [_key_json(machine.name, key) for key in keys]})
    else:
        print(*map(forge.revocation, keys), sep="\n", flush=True)
    try:
        other_lost_keys = keyring.reconcile(deployment, machine)  # This deletes the withdrawn key from the guest.
    except AgentvmError as error:
        raise type(error)(
            f"the key is still in {machine.name}: {error.cause}", f"{error.fix}; then repeat this"
        ) from None
    if not as_json:
        print(*other_lost_keys, f"Deleted the key from {machine.name}. Its clone stays.", sep="\n")


@group.command("list")
def list_keys(
    guest: Annotated[str | None, typer.Option("--guest", "-g", metavar="GUEST", help="Default: every guest.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the deploy keys in use, and those still to be revoked. No guest is called."""
    from agentvm.work.deploy_keys import forge, record

    deployment = open_deployment(stack)
    recorded_guests = record.guests(deployment.files)
    if guest and guest not in recorded_guests:
        deployment.machine(guest)  # This raises if the guest's name is misspelt.
    names = [name for name in recorded_guests if guest in (None, name)]
    keys = [(name, key) for name in names for key in record.read(deployment.files, name).keys]
    rows = [_key_json(name, key) for name, key in keys]
    if as_json:
        print_json({"keys": rows})
    elif rows:
        columns = ("guest", "name", "repository", "fingerprint", "state")
        print_table(columns, ([row[column] for column in columns] for row in rows))
        for _, key in keys:
            if not key.in_use:
                print(forge.revocation(key))
    else:
        print("There are no deploy keys. `agentvm repo add URL` makes one.")


@group.command()
def forget(key_name: KeyArgument, stack: StackOption = None) -> None:
    """Stop listing a key that you have revoked at the forge."""
    from agentvm.work.deploy_keys import grant

    for key in grant.forget_revoked(open_deployment(stack).files, key_name):
        print(f"Forgot {key.fingerprint}, of {key.repository.identity}.")


def _key_json(guest: str, key: "DeployKey") -> dict[str, object]:
    from agentvm.work.deploy_keys import forge

    return {
        "guest": guest,
        "name": key.name,
        "repository": key.repository.identity,
        "public_key": key.public,
        "fingerprint": key.fingerprint,
        "state": "in use" if key.in_use else "to revoke",
        "page": forge.keys_page(key.repository),
    }
