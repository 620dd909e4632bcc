"""A Pulumi program of `Start` steps alone, in which no firewall cycle ends until every guest is waiting for it."""

import threading

import pulumi

from agentvm import steps
from agentvm.guest import evidence
from agentvm.guest.deployment import Deployment
from agentvm.steps.provider import StepProvider
from components import step


def shared_cycle(guests):
    """Return a replacement for `evidence.require` that blocks until this many guests have called it."""
    everyone, require = threading.Barrier(guests, timeout=60), evidence.require

    def wait(*arguments):
        everyone.wait()
        require(*arguments)

    return wait


class Provider(StepProvider):
    def configure(self, req):
        super().configure(req)
        evidence.require = shared_cycle(len(Deployment.open().machines()))


def program():
    step.StepProvider = Provider
    deployment = Deployment.open()
    declare = step.Steps(deployment, None)
    for machine in deployment.machines():
        inputs = {"vm": "one", "machine": machine, "firewall": deployment.firewall(machine)}
        declare(steps.Start, machine.name, pulumi.ResourceOptions(), **inputs)
