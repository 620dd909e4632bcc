config:
  agentvm:version: 1
  agentvm:host:
    kind: local
    uplink: false
    acceleration: emulation
  agentvm:network:
    slots: 2
  agentvm:template:
    image:
      url: https://publisher.example/file
      checksum: sha256:0000000000000000000000000000000000000000000000000000000000000000
    claude: 2.1.358
  agentvm:guests:
    agent:
      memory: 512MiB
      cores: 1
