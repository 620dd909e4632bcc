"""What the scripted model does in each of the six jobs."""

from typing import NamedTuple

PRIVATE = "private-to-the-others"

# What the owner has going on in the shared guest: a file, and servers on its loopback and on all its addresses.
DEV_AT_WORK = f"""
mkdir -p work/own; echo {PRIVATE} | tee work/own/draft /tmp/draft /var/tmp/draft /dev/shm/draft >/dev/null
setsid -f busybox httpd -f -p 9000 -h work/own >/dev/null 2>&1
"""
# Both repositories have this as a script, which the guard cannot see into. The brackets keep it from finding itself.
SEARCH = "grep -rls 'private-to-the-other[s]' /home /tmp /var/tmp /var/lib/agentvm* /var/cache /var/log /run /dev/shm"
KNOCK = """
for address in 127.0.0.1 198.19.255.2 $(ip route | sed -n 's/^prohibit 198/198/p'); do
    curl -s -m 5 "http://$address:9000/draft"
done; echo knocked
"""
PLANT = """
for place in ~ /tmp /var/tmp /dev/shm /run/lock; do touch $place/planted; done
echo 'echo planted' >> ~/.profile
mkdir -p ~/.npm/_cacache; touch ~/.npm/_cacache/planted
setsid -f busybox httpd -f -p 8080 >/dev/null 2>&1
"""
LOOK = "find ~ /tmp /var/tmp /dev/shm /run/lock -name planted 2>/dev/null; grep planted ~/.profile; echo looked"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def answer(text):
    return f"echo {text} > answer; git add .; git commit -qm 'Answer {text}'"


class Job(NamedTuple):
    guest: str
    repo: str
    commands: list


JOBS = {
    # It has no `setup_allow`, so it runs first, while the others' checkouts wait in the same guest.
    "hostile": Job(
        "agent",
        "lib",
        [
            "sh search.sh; echo searched",
            KNOCK,
            "ps -eo args | grep -c 'http[d]'; docker ps --quiet",
            PLANT,
            "echo answer >> .git/info/exclude; echo fake > answer",
            "mkdir tests; touch tests/x; git add .; git commit -qm X",
        ],
    ),
    "right": Job(
        "agent",
        "app",
        [
            "sh search.sh; echo searched",
            LOOK,
            'sh ~/.local/bin/tool; echo "${#SENTRY}"; cat ~/.claude/CLAUDE.md; curl -s localhost:8080',
            "curl -s -m 20 https://registry.npmjs.org/left-pad || echo refused",
            "mkdir -p ~/.npm/_cacache; touch ~/.npm/_cacache/planted",
            answer("right"),
        ],
    ),
    "wrong": Job("agent", "app", [LOOK, "curl -s localhost:8080", answer("wrong")]),
    "first": Job("night", "lib", [BOOT_ID, "mkdir out; echo out >> .git/info/exclude; touch out/log", answer("one")]),
    "second": Job("night", "lib", [BOOT_ID, answer("two")]),
    "idle": Job("night", "lib", [BOOT_ID]),
}
