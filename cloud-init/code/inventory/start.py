"""Starts the search for work that exists only in this guest. Runs as dev.

The workstation sends this code each time, so old guests need no update. Standard input is JSON: the source of the other
files in this directory, and the request (`order`). See agentvm/work/code/inventory.py.
"""

import json
import sys
import types

given = json.load(sys.stdin)
for name, source in given["modules"].items():
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["home"].main(given["order"])
