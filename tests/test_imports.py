"""Rules for imports that `lint-imports` does not check."""

import graphlib

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("agentvm", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_modules_import_each_other_in_a_circle(imports):
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)


def test_the_proxmox_package_imports_nothing_so_that_threads_can_import_its_parts_at_once(imports):
    assert imports["agentvm.hosts.proxmox"] == set()
