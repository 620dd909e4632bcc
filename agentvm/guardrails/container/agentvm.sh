#!/bin/sh
# Runs `agentvm guard` in a container.
root=/run/agentvm-python
exec /bin/sh $root/python -c "import sys; sys.path.append('$root/packages'); from agentvm.entry import main; main()" "$@"
