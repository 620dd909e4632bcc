"""Starts the search for unfetched work. It is sent with every call, so it works in a guest of any age. Runs as dev.

Standard input is JSON: the source of the other files in this directory, and the request (`order`).
See agentvm/work/code/inventory.py.
"""

import json
import sys
import types

given = json.load(sys.stdin)
for name, source in given["modules"].items():
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
sys.modules["home"].main(given["order"])
