from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result


def command(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Remove the cached images that nothing uses."""
    from agentvm.operations import up

    images = up.prune(open_deployment(stack))
    text = "\n".join(f"Removed {image}" for image in images)
    print_result(as_json, {"removed": images}, text or "Nothing to remove.")
