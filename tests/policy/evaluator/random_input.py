"""Random .fw files and packets, built from few enough values that the packets often match the rules."""

from ipaddress import ip_address

from agentvm.policy.evaluator import Packet

NIC = "virtio=BC:24:11:00:02:10,bridge=vmbr0,firewall=1"
NETWORKS = [
    "10.0.0.0/8",
    "10.1.0.0/16",
    "10.1.2.3",
    "192.168.1.0/24",
    "192.168.1.210",
    "128.0.0.0/1",
    "fd00::/8",
    "fd00::210",
]
OTHER_PEERS = [
    "+lan",
    "+guest/lan",
    "+dc/lan",
    "+dc/far",
    "+Lan",
    "near",
    "dc/near",
    "guest/near",
    "10/8",
    "10.1.2.0-10.1.2.3",
    "10.1.2.3/8",
    "0",
    "::/0",
]
SERVICES = [
    *("", "", "", "-p tcp", "-p 17", "-p gre", "-p icmp", "-p icmpv6 -icmp-type echo-request", "-p icmp -dport 13"),
    *("-p tcp -dport 22", "-p tcp -dport ssh,440:443", "-p udp -sport 53:68", "-p udp -dport 0", "-dport 22"),
]
ACTIONS = [
    "ACCEPT",
    "ACCEPT",
    "ACCEPT",
    "DROP",
    "DROP",
    "REJECT",
    "DNS(ACCEPT)",
    "Ping(ACCEPT)",
    "smb(DROP)",
    "DHCPv6(REJECT)",
]
ADDRESSES = {
    4: [
        "10.0.0.0",
        "10.1.2.3",
        "10.1.2.4",
        "10.2.0.0",
        "11.0.0.0",
        "192.168.1.210",
        "192.168.2.0",
        "224.0.0.251",
        "255.255.255.255",
    ],
    6: ["fd00::210", "fd00::211", "fe80::be24:11ff:fe00:210", "fe80::1", "2001:db8::1", "ff02::1"],
}
PORTS = [(40000, port) for port in (22, 43, 53, 439, 443, 445, 1900)] + [(68, 67), (67, 68), (546, 547), (547, 546)]


def random_files(rng):
    def random_subset(lines, chance=0.5):
        return [line for line in lines if rng.random() < chance]

    def ipset(name):
        return [f"[IPSET {name}]", *(rng.choice(["", "", "!"]) + entry for entry in random_subset(NETWORKS, 0.4))]

    def rule():
        peers = random_subset((f"{side} {rng.choice(NETWORKS + OTHER_PEERS)}" for side in ("-source", "-dest")), 0.4)
        return " ".join([rng.choice(["IN", "OUT"]), rng.choice(ACTIONS), *peers, rng.choice(SERVICES)])

    def alias():
        return ["[ALIASES]", *random_subset([f"near {rng.choice(NETWORKS)}"], 0.7)]

    cluster = ["[OPTIONS]", *random_subset(["enable: 1"], 0.97), *alias(), *ipset("lan"), *ipset("far")]
    cluster += ipset(rng.choice(["blacklist", "other", "other"]))
    cluster += ["[group web]", *(rule() for _ in range(3))]
    switches = [f"{name}: {rng.randrange(2)}" for name in ("dhcp", "ndp", "radv")] + random_subset(["ipfilter: 1"], 0.3)
    policies = [f"policy_{way}: {rng.choice(['ACCEPT', 'DROP', 'REJECT'])}" for way in ("in", "out")]
    guest = ["[OPTIONS]", *random_subset(["enable: 1"], 0.97), *random_subset(switches + policies, 0.7), *alias()]
    guest += [line for name in random_subset(["lan", "ipfilter-net0"]) for line in ipset(name)]
    guest += ["[RULES]", *("GROUP web" if rng.random() < 0.1 else rule() for _ in range(rng.randrange(14)))]
    return "\n".join(cluster) + "\n", "\n".join(guest) + "\n"


def random_packet(rng):
    family = rng.choice([4, 4, 6])
    src, dst = (ip_address(rng.choice(ADDRESSES[family])) for _ in range(2))
    protocol, direction = rng.choice([6, 6, 17, 17, 47, 1 if family == 4 else 58]), rng.choice(["in", "out"])
    if protocol in (6, 17):
        sport, dport = rng.choice([*PORTS, (53, 445), (137, 1900), (53, 5000)])
        return Packet(direction, src, dst, protocol, dport, sport)
    kind = rng.choice([0, 3, 8, 8, 11, 13] if family == 4 else [1, 128, 128, 129, 133, 134, 135])
    return Packet(direction, src, dst, protocol, icmp_type=0 if protocol == 47 else kind)


def corrupt(rng, text):
    junk = [*"\r\n\t #|!+-,:/[]()0", "\xa0", "\ufeff", "\0", "9" * 5000, "/33", "/0", "\u0663", "guest/", " -i net1"]
    for _ in range(rng.randrange(6)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice([*junk, ""]) + text[at + rng.randrange(3) :]
    return text
