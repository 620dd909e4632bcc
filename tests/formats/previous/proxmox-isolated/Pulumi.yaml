name: agentvm
description: Disposable, firewalled virtual machines for a coding agent
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
stackConfigDir: stacks
options:
  # Converge from what is really there: a guest may be off, or its rules edited by hand.
  refresh: always
