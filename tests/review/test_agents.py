"""How a review words a change to the agents, or to a guest's own model."""

from agentvm.guest.configure import Settings
from agentvm.review.machines import setting_changes
from agentvm.review.plan import _recipe_changes
from agentvm.review.versions import _image_keys
from agentvm.spec import Recipe
from tests.support.stacks import isolated

DOWNLOAD = {"url": "https://example.org/agent.tgz", "checksum": "sha256:" + "0" * 64}
COMMON = {"disk": "8G", "packages": (), "setup": "", "scripts": "same"}


def recipe(download=DOWNLOAD, **versions):
    agents = {name: download | {"version": version, "program": name} for name, version in versions.items()}
    return Recipe(**COMMON, agents=agents)


def test_each_agents_version_is_named():
    assert _recipe_changes(recipe(claude="1.0.0"), recipe(claude="1.0.1", codex="2.0.0")) == [
        "claude is now 1.0.1, and was 1.0.0",
        "codex is now 2.0.0, and was unset",
    ]


def test_another_download_of_the_same_version_is_a_change():
    other = DOWNLOAD | {"checksum": "sha256:" + "1" * 64}
    assert _recipe_changes(recipe(claude="1.0.0"), recipe(other, claude="1.0.0")) == ["a change to agents"]


def test_the_first_releases_agent_does_not_seem_to_be_removed():
    stored = Recipe(**COMMON, claude_version="1.0.0", claude=DOWNLOAD)
    assert _recipe_changes(stored, recipe(claude="1.0.0")) == []


def test_neither_the_agents_order_nor_an_absent_ones_version_bakes():
    old = isolated({"template.agents": "claude, codex"})
    new = isolated({"template.agents": "codex, claude", "template.opencode": "9.9.9"})
    assert _image_keys(old) == _image_keys(new)


def test_a_change_of_model_is_spelled_out():
    def settings(name):
        guest = {"holes": "192.168.1.30:80", "model": {"url": "http://192.168.1.30/v1", "name": name}}
        keys = {f"guests.agent.{key}": value for key, value in guest.items()}
        return Settings.for_guest(isolated(keys | {"template.agents": "opencode"}), "agent")

    changes = setting_changes("agent", settings("small"), settings("large"))
    assert [change.text for change in changes] == ["model.name is now large, and was small"]
