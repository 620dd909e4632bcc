"""What a package server has on it."""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile


def apt_repository(directory, package):
    """A flat, unsigned repository of one package, whose program prints the package's name."""
    source = directory / "source"
    (source / "DEBIAN").mkdir(parents=True)
    (source / "usr/bin").mkdir(parents=True)
    control = f"Package: {package}\nVersion: 1\nArchitecture: all\nMaintainer: agentvm\nDescription: a stand-in\n"
    (source / "DEBIAN/control").write_text(control)
    (source / "usr/bin" / package).write_text(f"#!/bin/sh\necho {package}\n")
    (source / "usr/bin" / package).chmod(0o755)
    deb = directory / f"{package}.deb"
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", source, deb], check=True, capture_output=True)
    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    index = f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    (directory / "Packages").write_text(index)


def tarball(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def python_index(directory, package):
    (directory / package).mkdir(parents=True)
    name = f"{package}-1-py3-none-any.whl"
    (directory / package / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(directory / package / name, "w") as wheel:
        wheel.writestr(f"{package}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        wheel.writestr(f"{package}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")


def npm_registry(directory, package):
    version = {"name": package, "version": "1.2.3", "dist": {"tarball": "unused"}}
    listing = {"name": package, "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": version}}
    (directory / package).write_text(json.dumps(listing))
