"""agentvm as a user has it: outside the checkout, in an environment of its own."""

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
    """Returns the command. The dependencies are the tests' own, so that nothing is fetched."""
    uv("venv", "--python", sys.executable, directory)
    uv("pip", "install", "--no-deps", "--compile-bytecode", "--python", directory / "bin/python", source)
    packages = next(directory.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")
    return Path(directory, "bin/agentvm")
