from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json


def command(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Print a shell function for plain `pulumi` in this project: eval "$(agentvm env)"."""
    from agentvm.cli.plain_pulumi import shell_function
    from agentvm.project import Project

    if not as_json:
        # Print the shell function first, so `eval` defines it even if the rest fails. Plain `pulumi` has no checks.
        print(shell_function(Project.find().stack(stack)), flush=True)
    engine = open_deployment(stack).engine()
    engine.select()
    if as_json:
        print_json(engine.environment())
