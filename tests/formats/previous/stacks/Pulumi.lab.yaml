config:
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
encryptionsalt: v1:p1PVsC+lHzo=:v1:7aaNkF8mhdXQThUc:ECQfdIQga8pQxwpVeVd3dF8Opq/1NA==
