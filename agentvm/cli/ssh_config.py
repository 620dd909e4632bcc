import re

from agentvm.cli.options import JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_result


def command(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Write an OpenSSH Include file, for editors, scp and rsync."""
    from agentvm.operations import ssh

    path, names = ssh.write_include(open_deployment(stack))
    # OpenSSH reads the path as a glob and may expand % and $, so match each special character with the wildcard `?`.
    pattern = re.sub(r'["%$*[\\]', "?", str(path))
    text = f'# Put this at the top of ~/.ssh/config, for {", ".join(names) or "no guest yet"}\nInclude "{pattern}"'
    print_result(as_json, {"file": str(path), "hosts": names}, text)
