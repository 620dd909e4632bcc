"""Stands in for `gatewayctl.py report` on a healthy gateway whose last payload is ./gateway.tar."""

import hashlib
import json
import tarfile

with tarfile.open("gateway.tar") as archive:
    members = [member for member in archive if "/policy/" in member.name and not member.name.endswith("key.map")]
    files = {member.name.rpartition("/")[2]: archive.extractfile(member).read() for member in members}

report = {
    "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    "lists": {name: content.decode().split() for name, content in files.items() if name.endswith(".acl")},
    "filtering": True,
    "resolving": True,
    "inspecting": "inspector.py" in files,
    "loosened": {},
}
print(json.dumps(report))
