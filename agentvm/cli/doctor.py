from dataclasses import asdict

import typer

from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError
from agentvm.text import printable


def command(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Check the workstation and the host. Changes nothing."""
    from agentvm.operations import doctor

    findings = doctor.diagnose(stack)
    if as_json:
        print_json({"findings": list(map(asdict, findings))})
    else:
        rows, scripts = [], []
        for finding in findings:
            fix = finding.fix
            # A multi-line fix holds commands to paste. The table would wrap them, so such a fix is printed below it.
            if fix and "\n" in fix:
                scripts.append(f"\nFor `{finding.name}`, {fix}")
                fix = "see below"
            rows.append((finding.result, finding.name, finding.detail + (f"\nfix: {fix}" if fix else "")))
        print_table(("", "", ""), rows)
        for script in scripts:
            print(printable(script))
    if any(finding.result == "problem" for finding in findings):
        raise typer.Exit(FailedError.exit_status)
