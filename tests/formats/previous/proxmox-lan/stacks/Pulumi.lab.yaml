config:
  agentvm:guests:
    agent:
      address: 192.0.2.210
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
    router: 192.0.2.1
    subnet: 192.0.2.0/24
    topology: lan
    workstations:
    - 192.0.2.20
  agentvm:template:
    address: 192.0.2.199
    id: 9000
    image:
      checksum: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      url: https://images.example/noble.img
encryptionsalt: v1:99qWrHtOyos=:v1:gMPMIDy9zf9In827:D97cRmzzC9FX+oZZhGdk0LUkvloD1g==
