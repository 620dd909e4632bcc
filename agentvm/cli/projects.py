from dataclasses import asdict

from agentvm.cli.options import JsonOption
from agentvm.cli.output import print_json, print_table


def command(as_json: JsonOption = False) -> None:
    """List this computer's projects, deleted ones too, with their state directories."""
    from agentvm.operations.projects import list_projects

    if as_json:
        print_json({"projects": list(map(asdict, list_projects()))})
        return
    rows = []
    for each in list_projects():
        approval = "" if each.approved else " (not approved)"
        directory = each.directory + (" (moved or deleted)" if each.missing else approval)
        rows.append((each.id, directory, ", ".join(each.stacks), ", ".join(each.running), each.state or ""))
    print_table(("id", "directory", "stacks with machines", "running here", "state"), rows)
