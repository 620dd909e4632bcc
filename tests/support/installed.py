"""Installing agentvm as a user would: outside the checkout, in its own environment."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.paths import ROOT


def uv(*arguments):
    if not shutil.which("uv"):
        pytest.skip("uv is not on PATH, as it is under `make test-system`")
    subprocess.run(["uv", "--quiet", "--offline", *arguments], check=True)


def build_wheel(directory):
    uv("build", "--wheel", "--out-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


def install(source, directory):
    """Install agentvm and return its command's path. It borrows the tests' dependencies, so nothing is downloaded."""
    uv("venv", "--python", sys.executable, directory)
    uv("pip", "install", "--no-deps", "--compile-bytecode", "--python", directory / "bin/python", source)
    packages = next(directory.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    return Path(directory, "bin/agentvm")
