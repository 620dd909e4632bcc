"""How the tests are divided among the make targets, and the list of skipped tests that ends `.ci/run`."""

import re
import subprocess
import sys

from tests import skipped, targets
from tests.conftest import ROOT

CASES = """
import pytest

def test_runs(): pass

@pytest.mark.parametrize("number", [1, 2])
def test_needs_a_node(number): pytest.skip("no node is named")
"""
WHOLE_MODULE = 'import pytest\npytest.skip("it needs a Mac", allow_module_level=True)\n'


def test_the_list_of_system_tests_names_only_what_exists():
    for entry in targets.SYSTEM:
        path, _, test = entry.partition("::")
        assert (ROOT / path).exists(), entry
        assert not test or f"def {test}(" in (ROOT / path).read_text(), entry


def test_each_marker_that_make_test_leaves_out_has_a_target_that_ci_runs():
    makefile = (ROOT / "Makefile").read_text()
    left_out = re.search(r'-m "not \((.*)\)"', makefile)[1].split(" or ")
    assert set(left_out) == {"system", *targets.OTHER_TARGETS}
    in_ci = re.search(r"for target in (.*); do", (ROOT / ".ci/run").read_text())[1].split()
    for marker in left_out:
        assert f"$(PYTEST) -m {marker} " in makefile
        assert f"test-{marker}" in in_ci or (marker == "node" and not (ROOT / "tests/node").exists())


def test_skipped_tests_are_listed_by_target_and_reason(tmp_path):
    (tmp_path / "test_cases.py").write_text(CASES)
    (tmp_path / "test_mac.py").write_text(WHOLE_MODULE)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=test-node.xml"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert skipped.summary(tmp_path) == [
        "make test-node skipped 1: it needs a Mac",
        "    test_mac",
        "make test-node skipped 2: no node is named",
        "    test_cases.test_needs_a_node (2 cases)",
        "Skipped in all: 3",
    ]
