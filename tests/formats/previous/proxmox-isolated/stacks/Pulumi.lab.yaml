config:
  agentvm:anthropic_api_key:
    secure: v1:1b90QbzlO6w7tpf8:B/ndb4h+TO7EhdKDwMwsji8QAeHCxRZqjT76p+ZJRaJSJIZr77zssYwp8Jm+2Hwz5F2Z4g==
  agentvm:guests:
    agent:
      api_key: true
      holes:
      - 192.0.2.30:11434
      id: 210
  agentvm:host:
    disks: local-lvm
    enable_firewall: true
    endpoint: https://pve.example:8006
    kind: proxmox
    node: pve1
  agentvm:network:
    dns:
    - 203.0.113.53
    gateway_address: 192.0.2.200
    gateway_id: 200
    router: 192.0.2.1
    slots: 2
    subnet: 192.0.2.0/24
    topology: isolated
    workstations:
    - 192.0.2.20
  agentvm:template:
    address: 192.0.2.199
    id: 9000
    image:
      checksum: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      url: https://images.example/noble.img
  agentvm:token:
    secure: v1:Ix3k86YMz7M4WE9m:CxKpOozpRfyfP0XgXyMKXbFtRQxOW8ycLbuw0pOs+TsaVkoydUe/oj4nA/KZ59/0oFTM5JVJwOrNW9iiav9eAE0phmc6zfpk
encryptionsalt: v1:WmE35ONh8eU=:v1:U0IvfbSW47t8h/NH:xN2MdUgaFO5tC18r1xWte37c5sGo6Q==
