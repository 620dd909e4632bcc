# An example to read: its addresses are those set aside for documentation, and lead nowhere.
# `agentvm init --host proxmox` writes a stack with your node's own values. See docs/proxmox.md.
#
# The token comes from PROXMOX_VE_API_TOKEN, or from the secret agentvm:token.
# The cluster's CA is pinned beside the stack, as <stack>.ca.pem.
config:
  agentvm:host:
    kind: proxmox
    # A name or an address that the node's certificate lists.
    endpoint: https://192.0.2.10:8006
    node: pve
    # The storages for guests' disks, and for the cloud image and the seed ISOs.
    disks: local-lvm
    files: local
    # Your consent to turn the datacenter firewall on, if it is off. No guest starts while it is.
    enable_firewall: false
  agentvm:network:
    # For a tagged network write `topology: vlan` and `vlan: 99`, with that VLAN's subnet, router and addresses.
    topology: lan
    bridge: vmbr0
    subnet: 192.0.2.0/24
    router: 192.0.2.1
    # Only these reach a guest, by SSH and Mosh. Have the router reserve them.
    workstations: [192.0.2.50]
    # Public addresses that are yours, such as the router's outer one. Guests cannot reach them.
    local: [203.0.113.7]
  agentvm:template:
    # The builder, and the image that it bakes, take the next id.
    id: 9000
    # Used only while baking. Keep this and the guests' addresses outside the router's DHCP range.
    address: 192.0.2.250
    image: debian-13
    packages: [postgresql-client]
  agentvm:guests:
    agent:
      id: 200
      address: 192.0.2.249
      cores: 4
      memory: 8GiB
      disk: 64GiB
      # HTTPS to public addresses, SSH to the forges, and DNS.
      egress: internet
    offline:
      id: 201
      address: 192.0.2.248
      egress: none
