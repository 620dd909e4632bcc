import os
import shutil
import subprocess

import pytest

from tests.guest.jobs.machine import Machine


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if os.geteuid() or not shutil.which("slirp4netns"):
        pytest.skip("it needs slirp4netns, and root for the jobs' many user ids")
    if subprocess.run(["unshare", "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("this root may not make namespaces")
    made = Machine(tmp_path_factory.mktemp("machine"))
    try:
        made.furnish()
        yield made
    finally:
        made.switch_off()
