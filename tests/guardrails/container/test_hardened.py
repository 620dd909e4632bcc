import json
import shlex

from agentvm.guardrails.container import hardened, python
from agentvm.guardrails.jail.guard_hook import MANAGED_DIRECTORY
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.managed import program


def test_only_agentvms_own_commands_move_to_the_lent_python(tmp_path):
    server = {"command": program.command()[0], "args": [*program.command()[1:], "serve", "[]", "mine"]}
    commands = [f"{shlex.join(program.uninstalled_command())} check", "'/a b/agentvm' guard", "/bin/other guard"]
    files = {
        "ours.json": {"server": server, "hooks": [{"command": each} for each in commands]},
        "theirs.json": {"a": 1},
    }
    view = View()
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
        view.mounts[MANAGED_DIRECTORY / name] = JailMount("read", tmp_path / name)
    hardened.adapt(view, {})
    ours, hook = json.loads(view.mounts[MANAGED_DIRECTORY / "ours.json"].content), shlex.join(python.HOOK)
    assert [ours["server"]["command"], *ours["server"]["args"]] == [*python.HOOK, "serve", "[]", "mine"]
    assert [each["command"] for each in ours["hooks"]] == [f"{hook} check", f"{hook} guard", "/bin/other guard"]
    assert view.mounts[MANAGED_DIRECTORY / "theirs.json"].source == tmp_path / "theirs.json"
