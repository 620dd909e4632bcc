#!/bin/sh
# Runs the guard, and the other hooks of `agentvm harden`, in a container.
root=/run/agentvm-python
exec /bin/sh $root/python.sh -c "import sys
sys.path.append('$root/packages')
from agentvm.guardrails.managed.hook import main
sys.exit(main(sys.argv[1:]))" "$@"
