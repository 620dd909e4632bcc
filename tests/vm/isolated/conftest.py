"""The whole path: two guests, the gateway, and a stand-in internet that notes all that reaches it."""

import json
import secrets
from functools import partial

import pytest

from agentvm.agents.providers import ANTHROPIC, OPENAI
from tests.support.git_shell import sh
from tests.support.standins import chat, forge, openai, packages
from tests.support.standins.anthropic import Api
from tests.support.standins.internet import FORGE, LAN_SERVER, RESOLVER, Head, directory

STACK = f"""\
config:
  agentvm:host: {{kind: local, uplink: false}}
  agentvm:network: {{dns: {RESOLVER}, slots: 9}}
  agentvm:template: {{agents: [claude, codex, opencode]}}
  agentvm:guests:
    agent:
      allow:
        - "*.wild.example"  # a comment of the user's
        - anthropic
        - debian
        - github
        - npm
        - pypi
      holes: "{LAN_SERVER}:80"
      api_key: true
      model: {{url: "http://{LAN_SERVER}/v1", name: scripted}}
      home: [notes.md -> ~/.claude/CLAUDE.md]
      warm: true
    other: {{allow: theirs.example, memory: 1G}}
  agentvm:repos:
    app: {{source: ../app, guest: agent, setup: 'echo "$STAGE" > stage.log', env: {{STAGE: test}}}}
    endless: {{source: ../app, guest: agent, setup: 'setsid -f sleep 4321; echo overran; tail -f /dev/null'}}
    served:
      source: ../app
      guest: agent
      setup_allow: [theirs.example]
      setup: |
        test -e fetched.log && exit
        curl -sf http://theirs.example/ > fetched.log
        tar -C /usr/bin -c busybox | docker import - busybox
        docker run --detach --publish 8080:80 --user $UID busybox /busybox httpd -f -h /
      test: git log -1 --format=%s | grep -x Served
  agentvm:runs:
    author: Night Shift <night@example.org>
    notify: echo "$AGENTVM_RUN_ID $AGENTVM_RUN_OUTCOME" >> notified
"""


def furnish_project(site):
    site.files.file.write_text(STACK)
    (site.root / "notes.md").write_text("the user's own notes\n")
    site.api_key = f"sk-ant-api03-made-up-{secrets.token_hex(8)}"
    site.pulumi("config", "set", "--secret", "agentvm:anthropic_api_key", stdin=site.api_key)
    site.openai_key = f"sk-proj-made-up-{secrets.token_hex(8)}"
    site.agentvm("secret", "set", OPENAI.secret, stdin=site.openai_key)
    site.trust_forge()
    site.app = site.root.parent / "app"
    first = "echo '*.log' > .gitignore; git add .; git -c user.name=A -c user.email=a@example.org commit -qm first"
    sh(site.root.parent, f"git init -qb main app; cd app; {first}")


def furnish_internet(site, served):
    site.commit, site.forge = forge.repository(served / "repo.git"), forge.serving(served / "repo.git")
    site.api, site.openai, site.own_model = Api(ANTHROPIC.host), openai.Api(OPENAI.host), chat.Api(LAN_SERVER)
    packages.apt_repository(served, "stand-in-tool")
    packages.python_index(served / "simple", "standin")
    packages.npm_registry(served, "standin")

    def serve(api, request):
        if request.host == LAN_SERVER and request.method == "GET":
            yield f"hello from {request.address}".encode()
            return
        status, headers, body = api.reply(request)
        yield Head(status, headers.get("Content-Type", "text/plain"))
        yield body

    for name in ("deb.debian.org", "pypi.org", "registry.npmjs.org"):
        site.standins.site(name, serve=directory(served))
    site.standins.site("github.com", FORGE, directory(served))
    site.standins.accept(FORGE, 22, site.forge)
    for name in ("a.wild.example", "theirs.example", "new.example", "unlisted.example"):
        site.standins.site(name)
    for api in (site.api, site.openai, site.own_model):
        site.standins.site(api.url, serve=partial(serve, api))


@pytest.fixture(scope="package")
def site(new_site, tmp_path_factory):
    with new_site(name="my demo #1 100%?", state="Application Support #2 %s?") as site:
        furnish_project(site)
        with site.internet() as site.standins:
            furnish_internet(site, tmp_path_factory.mktemp("served"))
            site.agentvm("up", "--no-verify")
            site.trust(site.standins.ca)
            yield site


@pytest.fixture(scope="package")
def keyed_repository(site):
    """Give `agent` a deploy key, register it with the forge, and return the repository's URL."""
    url = "https://github.com/me/keyed"
    elsewhere = {"HOME": str(site.root)}  # With no known_hosts, so that the forge's key is taken on first use.
    site.forge.deploy_keys = {}
    first = site.agentvm("repo", "add", url, "--guest", "agent", "--json", status=1, env=elsewhere)
    site.forge.deploy_keys = {json.loads(first.stdout)["public_key"]: "me/keyed"}
    site.agentvm("repo", "add", url, "--guest", "agent", env=elsewhere)
    return url
