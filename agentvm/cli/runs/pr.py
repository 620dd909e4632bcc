from dataclasses import asdict

from agentvm.cli.options import JsonOption, StackOption, YesOption
from agentvm.cli.output import print_result
from agentvm.cli.runs.options import RunArgument, open_stack_of
from agentvm.text import printable


def command(
    run: RunArgument = None, yes: YesOption = False, stack: StackOption = None, as_json: JsonOption = False
) -> None:
    """Push a run's work, and open a draft pull request."""
    from agentvm.operations.consent import Consent
    from agentvm.operations.review import ended_run
    from agentvm.work.review import pull_request

    deployment = open_stack_of(stack, run)
    record = ended_run(deployment, run)
    opened = pull_request.open_for(deployment, record.id, Consent(yes=yes).require_review)
    lines = [*opened.notes, f"{'Opened the draft' if opened.is_new else 'Updated'} {opened.url}"]
    print_result(as_json, {"id": record.id, **asdict(opened)}, printable("\n".join(lines)))
