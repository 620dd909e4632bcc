config:
  agentvm:host:
    kind: local
    uplink: false
    acceleration: emulation
  agentvm:network:
    topology: lan
  agentvm:template:
    image:
      url: https://publisher.example/file
      checksum: sha256:0000000000000000000000000000000000000000000000000000000000000000
  agentvm:guests:
    agent:
      memory: 512MiB
      cores: 1
encryptionsalt: v1:Es3p94Xo/lA=:v1:QjX4ePRkaGfDgP6/:EtONglAvi6xjATKbqgWKyBCf8CIgEQ==
