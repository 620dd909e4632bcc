"""Posts the outbox's notices to `runs.webhook`, and tries again later if that fails."""

import time

from agentvm import progress
from agentvm.engine import secret_store
from agentvm.engine.cli import Engine
from agentvm.errors import AgentvmError, FailedError
from agentvm.guest.deployment import Deployment
from agentvm.text import printable
from agentvm.work.notices.outbox import Entry, Outbox
from agentvm.work.notices.webhook import Webhook
from agentvm.work.runs.record import Records

GIVE_UP_AFTER = 3 * 24 * 3600


def post_pending(deployment: Deployment) -> None:
    """Post the notices that are due, oldest first, and warn of a new failure. Hold the notification lock for this."""
    outbox, secret = Outbox(deployment.files), deployment.stack.runs.webhook
    pending = [entry for entry in outbox.all() if entry.to_post]
    wanted = _still_wanted(deployment, pending) if secret and pending else []
    for entry in pending:
        if entry not in wanted:
            outbox.update(entry.notice, to_post=False)
    if not (secret and wanted):
        return
    version = secret_store.versions(deployment.files, [secret])[secret]
    if not (due := [entry for entry in wanted if entry.posts.is_due(version)]):
        return
    failed = _post(deployment, secret, due)
    for entry, _ in failed:
        outbox.update(entry.notice, posts=entry.posts.after_failure(version))
    if error := next((error for entry, error in failed if not entry.posts.has_failed(version)), None):
        progress.say(printable(f"warning: runs.webhook failed, and is tried again later: {error}"))


def _still_wanted(deployment: Deployment, pending: list[Entry]) -> list[Entry]:
    going, oldest = {record.id for record in Records(deployment.files).open()}, time.time() - GIVE_UP_AFTER
    return [
        each for each in pending if each.raised > oldest and (each.notice.run in going or not each.notice.is_request)
    ]


def _post(deployment: Deployment, secret: str, due: list[Entry]) -> list[tuple[Entry, AgentvmError]]:
    """Post these notices, and return those that did not arrive, each with the reason."""
    outbox, unsent = Outbox(deployment.files), list(due)
    failed: list[tuple[Entry, AgentvmError]] = []
    try:
        webhook = Webhook(secret, secret_store.read(Engine(deployment.files), {secret: "runs.webhook"})[secret])
        while unsent:
            try:
                webhook.post(unsent[0].notice)
            except FailedError as error:
                failed.append((unsent.pop(0), error))
            else:
                outbox.update(unsent.pop(0).notice, to_post=False)
    except AgentvmError as error:  # The rest would fail in the same way, each perhaps after a long wait.
        failed += [(entry, error) for entry in unsent]
    return failed
