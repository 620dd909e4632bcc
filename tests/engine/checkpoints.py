"""Reading a file backend's checkpoints directly, independently of the code under test."""

import json


def urns_in(backend, name="agentvm/lab"):
    path = backend / f".pulumi/stacks/{name}.json"
    checkpoint = json.loads(path.read_text())["checkpoint"] if path.exists() else {}
    latest = checkpoint.get("latest") or checkpoint.get("Latest") or {}  # `pulumi stack import` capitalizes the key.
    return [resource["urn"] for resource in latest.get("resources", [])]
