import pytest

from agentvm.authority import Authority
from agentvm.hosts.local.network import StackNetwork
from tests.guest.trust.guest import ADDRESS, OUTSIDE, OWN, Guest, Issuers
from tests.support import clients
from tests.support.standins.internet import internet_beside
from tests.support.standins.registries import Registries


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    """A sealed network, where the registries have certificates from the gateway's real, name-constrained CA."""
    directory = tmp_path_factory.mktemp("trust")
    network = StackNetwork(directory / "network", uplink=False, qemu_daemons=list)
    network.open(lambda: None)
    try:
        with network.get().sibling() as netns, internet_beside(netns, ADDRESS) as internet:
            netns.ip(f"address add {ADDRESS}/32 dev lo")
            registries = Registries(internet)
            clients.add_packages(registries)
            internet.site(OWN)
            internet.site(OUTSIDE)
            internet.ca = Issuers(directory, Authority.for_names(registries.hosts))
            yield netns, internet.ca, registries
    finally:
        network.close()


@pytest.fixture
def issuers(world):
    return world[1]


@pytest.fixture
def new_guest(world, tmp_path):
    netns, _, registries = world
    return Guest(tmp_path / "guest", netns, {"GOSUMDB": registries.go.sumdb})


@pytest.fixture
def guest(new_guest, issuers):
    new_guest.deliver(issuers.gateway.certificate)
    return new_guest
