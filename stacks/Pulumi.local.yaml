# yaml-language-server: $schema=agentvm.schema.json
# One guest under QEMU on this machine. Every key is in docs/stack.md.
config:
  agentvm:host:
    kind: local
  agentvm:guests:
    agent: {}
