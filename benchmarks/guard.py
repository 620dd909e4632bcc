"""Time `agentvm guard`, from its start to its exit: `python benchmarks/guard.py`.

The times are higher if Python cannot cache the guard's bytecode.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 40
COMMIT = "git add -A && git commit -m \"$(cat <<'EOF'\n" + "Say why (at length), and `how`.\n" * 40 + 'EOF\n)"'
CALLS = {
    "Read": ("Read", {"file_path": "README.md"}),
    "a short command": ("Bash", {"command": "git status"}),
    "a denied one": ("Bash", {"command": "env bash -c 'git -C . reset --hard'"}),
    "a commit with a 40-line message": ("Bash", {"command": COMMIT}),
    "a chain of 100 commands": ("Bash", {"command": " && ".join(f"grep -n word src/{n}.py" for n in range(100))}),
}


def milliseconds(tool: str, arguments: dict[str, str], state: str) -> float:
    event = json.dumps({"tool_name": tool, "tool_input": arguments}).encode()
    command = [str(Path(sys.executable).with_name("agentvm")), "guard"]
    start = time.perf_counter()
    subprocess.run(command, input=event, capture_output=True, env=os.environ | {"XDG_STATE_HOME": state})
    return 1000 * (time.perf_counter() - start)


with tempfile.TemporaryDirectory() as directory:
    for name, call in CALLS.items():
        times = [milliseconds(*call, directory) for _ in range(RUNS)]
        print(f"{name:32} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")
