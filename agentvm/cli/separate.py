from agentvm.text import printable


def command() -> None:
    """Make a copy of a project into a new one, with no keys, state or machines yet."""
    from agentvm.operations.adopt import separate
    from agentvm.project import Project

    entry = separate(Project.locate().root.resolve())
    next_step = "agentvm up" if entry.approved else "read its program and its stacks, then agentvm approve"
    print(printable(f"{entry.root} is now a project of its own, with its state in {entry.state}. Next: {next_step}"))
