# yaml-language-server: $schema=agentvm.schema.json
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
    files: agentvm
    # Your consent to turn the datacenter firewall on, if it is off. No guest starts while it is.
    enable_firewall: false
  agentvm:network:
    # Each guest has a link to the gateway VM and no other neighbour.
    topology: isolated
    # The gateway's way out. For a tagged network add `vlan: 99`, with that VLAN's subnet, router and addresses.
    bridge: vmbr0
    subnet: 192.0.2.0/24
    router: 192.0.2.1
    # `up` adds the bridge vmbr200 to the node, for the links. `gateway_bridge` gives it another name.
    gateway_id: 200
    gateway_address: 192.0.2.249
    # The most guests that the gateway has links for. A change restarts it.
    slots: 8
    # Only these reach a guest, by SSH and Mosh. Have the router reserve them.
    workstations: [192.0.2.50]
    # Public addresses that are yours, such as the router's outer one. Guests cannot reach them.
    local: [203.0.113.7]
  agentvm:template:
    # The builder, and the image that it bakes, take the next id.
    id: 9000
    # For the builder and the witness. Keep this and the gateway's address outside the router's DHCP range.
    address: 192.0.2.250
    image: debian-13
    packages: [postgresql-client]
  agentvm:guests:
    agent:
      id: 201
      cores: 4
      memory: 8GiB
      disk: 64GiB
      # Presets, names and wildcards. A change restarts nothing.
      allow: [anthropic, github, docker, npm, pypi, "*.example.org"]
      # One service on your own network, such as a model server.
      holes: ["192.0.2.30:11434"]
    untrusted:
      id: 202
      # No forge: code goes in by `agentvm push` and out by `agentvm pull`.
      allow: [anthropic, npm]
    offline:
      id: 203
      egress: none
