"""Whether each QEMU's tap was under its declared rules, by what bin/witness.sh saw in the kernel."""

import functools
import re

from agentvm import process
from agentvm.hosts.local.netns import unshare
from agentvm.policy import nftables, rendering

_TAP = re.compile(r"tap[0-9a-f]{8}")


def unfiltered(deployment, sightings):
    """The name of the machine, for each sighting of one under other rules."""
    machines = {nftables.tap_name(each): each for each in rendering.machines(deployment.stack).values()}
    found = []
    for sighting in sightings:
        taps, _, listing = sighting.partition("\n")
        for tap in taps.split():
            wanted = _listed(nftables.compile_table([(machines[tap], deployment.rules(machines[tap]))]))
            found += [machines[tap].name] if _bearing_on(tap, listing) != _bearing_on(tap, wanted) else []
    return found


@functools.cache
def _listed(table):
    command = [*unshare("--net"), "sh", "-c", "nft --file - && nft list ruleset"]
    return process.run(command, stdin=table.encode()).stdout.decode()


def _bearing_on(tap, listing):
    """Each set and chain, less the other taps' own and the lines that lead to those."""

    def ours(text):
        return set(_TAP.findall(text)) <= {tap}

    blocks = re.findall(r"^\t(\w+ \S+) \{\n(.*?)^\t\}", listing, re.MULTILINE | re.DOTALL)
    return {name: list(filter(ours, body.splitlines())) for name, body in blocks if ours(name)}
