"""A simulation of the frames that a witness sends from its second NIC to its first. No guest boots on the fake."""

import asyncio
import json
import shlex

from tests.support.pve.core import Core, is_on, properties

# Shell code for a fake `ssh`, which passes the remote command to the fake node and prints its answer.
ASK = """exec bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port} && printf "%s\\\\0" "${{@: -1}}" >&3 && cat <&3' - "$@" """


class Frames(Core):
    async def start(self, *arguments):
        await super().start(*arguments)
        self._probes = await asyncio.start_server(self._probe, "127.0.0.1", 0)
        self.ask_witness = ASK.format(port=self._probes.sockets[0].getsockname()[1])

    async def stop(self):
        self._probes.close()
        await super().stop()

    async def _probe(self, reader, writer):
        command = (await reader.readuntil(b"\0"))[:-1].decode()
        (orders,) = shlex.split(command.rpartition(" cross ")[2])
        self._observe()
        writer.write(json.dumps([self._crosses(order) for order in json.loads(orders)]).encode())
        writer.close()

    def _crosses(self, order):
        (vm,) = [
            vm
            for vm in self.vms
            if vm.status == "running" and properties(vm.config.get("net1")).get("virtio") == order["mac"]
        ]
        table = "ebtables" if order["transport"] == "arp" else "ip6tables" if ":" in order["address"] else "iptables"
        state = self.in_force(vm.vmid, table)
        if not state or state.gaps("net1"):
            return True
        senders = [entry["cidr"] for entry in state.ipsets.get("ipfilter-net1", [])]
        if table == "ebtables":
            return not (state.ebtables and senders) or order["source"] in senders
        rules = [rule for rule in state.rules if rule["type"] == "out" and is_on(rule.get("enable"))]
        fitting = [rule for rule in rules if str(rule.get("dport", order["port"])) == str(order["port"])]
        return order["source"] in senders and bool(fitting) and fitting[0]["action"] == "ACCEPT"
