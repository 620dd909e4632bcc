"""Downloads Git LFS content from a public server."""

from collections.abc import Mapping
from itertools import islice

import requests
from pydantic import BaseModel, ValidationError

from agentvm import files, progress
from agentvm.errors import FailedError
from agentvm.work.code import public_https
from agentvm.work.code.lfs import CHUNK, FETCH_FIX, Store
from agentvm.work.code.repository import Repository

_BATCH_OBJECTS = 100
_MAX_BATCH_REPLY_BYTES = 4 << 20
_MEDIA_TYPE = "application/vnd.git-lfs+json"


class _Action(BaseModel):
    href: str
    header: dict[str, str] | None = None


class _Offer(BaseModel):
    oid: str
    actions: dict[str, _Action] | None = None


class _BatchReply(BaseModel):
    objects: list[_Offer]


def server_url(repository: Repository, commit: str, origin: str) -> str:
    """Return the HTTPS URL of the commit's LFS server, from its .lfsconfig or else from `origin`. It may be ""."""
    if configured := repository.committed_config(commit, ".lfsconfig").get("lfs.url"):
        return public_https.https_url(configured)
    url = public_https.https_url(origin)
    return url and f"{url.removesuffix('.git')}.git/info/lfs"


def download(store: Store, url: str, wanted: Mapping[str, int]) -> None:
    """Download from a public LFS server those of the `wanted` objects that it offers."""
    progress.say(f"Fetching LFS content from {url}, anonymously.")
    if sum(wanted.values()) > files.guest_write_limit(store.git_directory):
        raise FailedError("it takes over a quarter of the free disk space", FETCH_FIX)
    waiting = iter(wanted.items())
    with public_https.session(store.git_directory) as client:
        while batch := dict(islice(waiting, _BATCH_OBJECTS)):
            for offer in _ask_for(client, url, batch):
                if offer.oid in batch and (action := (offer.actions or {}).get("download")):
                    with client.get(
                        action.href, headers=action.header, stream=True, timeout=public_https.IDLE_SECONDS
                    ) as reply:
                        reply.raise_for_status()
                        store.add(offer.oid, batch.pop(offer.oid), reply.iter_content(CHUNK))


def _ask_for(client: requests.Session, url: str, batch: Mapping[str, int]) -> list[_Offer]:
    objects = [{"oid": oid, "size": size} for oid, size in batch.items()]
    with client.post(
        f"{url}/objects/batch",
        json={"operation": "download", "transfers": ["basic"], "objects": objects},
        headers={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE},
        stream=True,
        timeout=public_https.IDLE_SECONDS,
    ) as reply:
        reply.raise_for_status()
        body = b""
        for chunk in reply.iter_content(CHUNK):
            if len(body := body + chunk) > _MAX_BATCH_REPLY_BYTES:
                break
    try:
        return _BatchReply.model_validate_json(body).objects
    except ValidationError:
        raise FailedError("its reply is not that of an LFS server", FETCH_FIX) from None
