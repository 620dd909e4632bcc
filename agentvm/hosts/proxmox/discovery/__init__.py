"""What only `agentvm init` uses: it reads a node, and proposes a first stack for it."""
