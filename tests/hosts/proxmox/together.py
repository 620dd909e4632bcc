"""A Pulumi program of `Start` steps alone, in which no firewall cycle ends until every guest is waiting for it."""

import threading

import pulumi

from agentvm import steps
from agentvm.guest.deployment import Deployment
from agentvm.hosts.proxmox import ProxmoxHost
from agentvm.steps.provider import StepProvider
from components import step


def shared_cycle(guests):
    """In place of `enforce_firewall`. The timeout is only how a failure ends."""
    everyone, enforce = threading.Barrier(guests, timeout=60), ProxmoxHost.enforce_firewall

    def wait(host, machine):
        everyone.wait()
        enforce(host, machine)

    return wait


class Provider(StepProvider):
    def configure(self, req):
        super().configure(req)
        ProxmoxHost.enforce_firewall = shared_cycle(len(Deployment.open().machines()))


def program():
    step.StepProvider = Provider
    deployment = Deployment.open()
    declare = step.Steps(deployment, None)
    for machine in deployment.machines():
        inputs = {"vm": "one", "machine": machine, "firewall": deployment.firewall(machine)}
        declare(steps.Start, machine.name, pulumi.ResourceOptions(), **inputs)
