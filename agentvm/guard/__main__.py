import sys

from agentvm.guard import hook

sys.exit(hook.main(sys.argv[1:]))
