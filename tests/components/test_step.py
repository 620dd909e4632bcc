from agentvm import steps
from agentvm.steps.step import Step

# Users' Pulumi states store these, so none may be changed or removed.
STORED_KINDS = {
    *("Bake", "Base", "Claim", "Configure", "ConfigureGateway", "Seed", "Start"),
    *("LocalIpSet", "LocalRules", "LocalTemplate", "LocalVm", "Namespace"),
    *("BridgeGuard", "DatacenterFirewall", "Incarnation", "OwnBridge", "PoolMembers"),
}


def descendants(base):
    return [each for child in base.__subclasses__() for each in (child, *descendants(child))]


def test_every_stored_kind_has_a_class():
    assert steps.BY_KIND.keys() >= STORED_KINDS


def test_the_provider_can_find_every_step():
    assert set(steps.BY_KIND.values()) == {step for step in descendants(Step) if "kind" in vars(step)}
