"""A shared guest and a clean one, two repositories, and a queue of six jobs that is run once for all the tests."""

import json
import secrets
from types import SimpleNamespace

import pytest
import yaml

from tests.night import jobs
from tests.support.git_shell import sh
from tests.support.standins.internet import RESOLVER
from tests.support.standins.registries import Registries
from tests.vm.conftest import command, new_site  # noqa: F401
from tests.work_day.conftest import furnish_api, layer

COMMIT = "git add .; git -c user.name=A -c user.email=a@example.org commit -qm First"
# The database is a container with a published port, which a second job could not have if the first kept it.
SETUP = """
npm ci --no-audit --prefer-offline
docker run --detach --name db --publish 8080:80 busybox /busybox httpd -f -h /www
"""
STACK = {
    "host": {"kind": "local", "uplink": False},
    "network": {"dns": RESOLVER},
    "guests": {
        "agent": {
            "allow": ["github"],
            "api_key": True,
            "home": ["notes.md -> ~/.claude/CLAUDE.md"],
            "setup": "mkdir -p ~/.local/bin; cd ~/.local/bin; echo 'echo from the set-up' > tool; chmod +x tool",
            "secrets": {"SENTRY": "sentry"},
        },
        "night": {"allow": [], "api_key": True, "clean": True},
    },
    "repos": {
        "app": {
            "source": "../app",
            "setup": SETUP,
            "setup_allow": ["npm", "docker"],
            "test": "sh test.sh",
            "files": [".env.test"],
            "artifacts": ["reports/**"],
        },
        "lib": {"source": "../lib", "test": "sh test.sh"},
    },
    "runs": {"notify": 'echo "$AGENTVM_RUN_ID" >> notified'},
}
APP_TEST = """set -e
mkdir -p reports; echo tested > reports/report.txt
test "$(npx --offline left-pad)" = left-pad
test "$(curl -s --retry 20 --retry-all-errors localhost:8080)" = served
test -s .env.test
grep -q right answer
"""


def make_repositories(site):
    package = site.registries.npm.pages["registry.npmjs.org/left-pad"]
    dist = json.loads(package[1])["versions"]["1.0.0"]["dist"]
    manifest = {"name": "app", "dependencies": {"left-pad": "1.0.0"}}
    locked = {
        "version": "1.0.0",
        "resolved": dist["tarball"],
        "integrity": dist["integrity"],
        "bin": {"left-pad": "index.js"},
    }
    lock = {"name": "app", "lockfileVersion": 3, "packages": {"": manifest, "node_modules/left-pad": locked}}
    contents = {"package.json": json.dumps(manifest), "package-lock.json": json.dumps(lock), "test.sh": APP_TEST}
    contents |= {".gitignore": "node_modules\nreports\n.env.test\n", ".env.test": jobs.PRIVATE, "code": jobs.PRIVATE}
    sh(site.root.parent, "git init -qb main app; git init -qb main lib; echo test -s answer > lib/test.sh")
    for name, text in contents.items():
        (site.root.parent / "app" / name).write_text(text)
    for name in ("app", "lib"):
        (site.root.parent / name / "search.sh").write_text(jobs.SEARCH)
        sh(site.root.parent / name, COMMIT)


@pytest.fixture(scope="package")
def site(new_site):  # noqa: F811
    with new_site(name="night") as site:
        site.files.file.write_text(yaml.safe_dump({"config": {f"agentvm:{key}": STACK[key] for key in STACK}}))
        (site.root / "notes.md").write_text("the user's own notes\n")
        site.agentvm("secret", "set", "anthropic_api_key", stdin=f"sk-ant-api03-made-up-{secrets.token_hex(8)}")
        site.agentvm("secret", "set", "sentry", stdin="made-up-sentry")
        site.trust_forge()
        with site.internet() as site.standins:
            site.registries = Registries(site.standins)
            site.registries.npm.add("left-pad")
            make_repositories(site)
            furnish_api(site)
            site.agentvm("up", "--no-verify")
            site.trust(site.standins.ca)
            busybox = site.as_root("cat /usr/bin/busybox").stdout
            site.registries.docker.add("busybox", layer({"busybox": busybox, "www/index.html": b"served"}))
            yield site


@pytest.fixture(scope="package")
def night(site):
    """Queue the jobs, drop every connection, and let the watcher do the rest. `runs` has the records by job name."""
    site.dev(jobs.DEV_AT_WORK)
    scripts = {name: site.api.script(*job.commands, prompt=f"<{name}>") for name, job in jobs.JOBS.items()}
    listed = [{"prompt": f"<{name}>", "repo": job.repo, "guest": job.guest} for name, job in jobs.JOBS.items()]
    (site.root / "jobs.yaml").write_text(yaml.safe_dump(listed))
    queued = site.agentvm("run", "--each", "jobs.yaml", "--detach", "--timeout", "20m")
    site.disconnect()
    watched = site.agentvm("runs", "watch", "--until-idle", status=None)
    print(queued.stderr, watched.stdout, watched.stderr, site.agentvm("runs").stdout, sep="\n")
    runs = {run["prompt"].strip("<>"): run for run in json.loads(site.agentvm("runs", "--json").stdout)["runs"]}
    said = {name: [result and result.text for result in script.results] for name, script in scripts.items()}
    print(json.dumps(said, indent=2))
    return SimpleNamespace(queued=queued, watched=watched, runs=runs, said=said)
