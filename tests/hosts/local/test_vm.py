"""A VM's files when they are missing or damaged. No QEMU runs."""

import re
import subprocess

import pytest

from agentvm.errors import InputError
from tests.hosts.local.lab import blank_image


@pytest.fixture
def vm(lab, tmp_path):
    vm = lab.host.vm(lab.deployment.machine("agent"))
    vm.create(blank_image(tmp_path / "image"), bytes(512), "recipe")
    return vm


def follow(fix):
    for command in re.findall("`(.*?)`", fix):
        subprocess.run(command, shell=True, check=True)


def test_an_absent_vm_has_no_image(vm):
    assert vm.image() == "recipe"
    vm.destroy()
    assert vm.image() is None


@pytest.mark.parametrize("damage", ["rm origin.json", "truncate -s 5 origin.json"])
def test_a_damaged_origin_is_named_with_a_remedy_that_works(vm, damage):
    subprocess.run(damage.split(), cwd=vm.directory, check=True)
    with pytest.raises(InputError, match=r"origin\.json is (missing|damaged)") as error:
        vm.image()
    follow(error.value.fix)
    assert vm.image() is None


@pytest.mark.parametrize("damage", ["rm sizes.json", "truncate -s 5 sizes.json"])
def test_a_damaged_record_of_sizes_is_named_with_a_remedy_that_keeps_the_disk(vm, damage):
    disk = vm.disk_stamp()
    subprocess.run(damage.split(), cwd=vm.directory, check=True)
    with pytest.raises(InputError, match=r"sizes\.json is missing or damaged") as error:
        vm.damage()
    follow(error.value.fix)
    assert vm.damage() is None
    assert vm.disk_stamp() == disk
