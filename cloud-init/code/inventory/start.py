"""Starts the search for work that exists only in this guest. Runs as dev. Sent with every call, so old guests work too.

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
