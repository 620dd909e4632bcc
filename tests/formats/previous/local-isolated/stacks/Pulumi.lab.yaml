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
  agentvm:guests:
    agent:
      memory: 512MiB
      cores: 1
encryptionsalt: v1:iHwmwEOoYps=:v1:tdvqiADmU2Fh1GnI:UwxNls62m7wG4fze/0fO5kFdBEbE1g==
