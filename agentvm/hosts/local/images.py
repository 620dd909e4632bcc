"""Images in the user's cache, and the stack's templates. Each is a directory with a disk, and maybe a kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import platformdirs
from filelock import FileLock

from agentvm import files, formats, process, progress
from agentvm.errors import AgentvmError
from agentvm.hosts.local import base_image, integrity, qemu
from agentvm.hosts.local.firewall import Firewall
from agentvm.hosts.local.netns import unshare
from agentvm.hosts.local.vm import LocalVm, share
from agentvm.hosts.vm import Power
from agentvm.policy import Ruleset
from agentvm.project import StackFiles
from agentvm.spec import Machine, Recipe, Stack, Template


class LocalImages:
    def __init__(self, stack: StackFiles, firewall: Firewall, vm: Callable[[Machine], LocalVm]) -> None:
        self._stack, self._firewall, self._vm = stack, firewall, vm
        self._cache = platformdirs.user_cache_path("agentvm")

    def builds_base(self, template: Template) -> bool:
        return template.image == base_image.BUILDABLE and not base_image.build_obstacle()

    def exclusive(self) -> FileLock:
        formats.directory(self._cache)
        return FileLock(
            self._cache / "cache.lock", is_singleton=True
        )  # One instance, which its holder can enter again.

    def find(self, recipe: Recipe) -> str | None:
        return None if integrity.damaged(self._baked(recipe.digest)) else recipe.digest

    def baked_at(self, recipe: Recipe) -> datetime | None:
        """Neither disk is written again. A base that was built here has the patches of its own day."""
        if not (disk := self._baked(recipe.digest) / qemu.DISK).exists():
            return None
        base = self._cache / "bases" / base_image.name_of(recipe) / qemu.DISK
        disks = [disk, base] if base.exists() and not recipe.stock else [disk]
        return datetime.fromtimestamp(min(each.stat().st_mtime for each in disks), UTC)

    @contextmanager
    def builder(
        self, machine: Machine, recipe: Recipe, stock: str | None, seed: bytes, rules: Ruleset
    ) -> Iterator[None]:
        vm = self._vm(machine)
        vm.destroy()  # An interrupted bake may have left one.
        try:
            with files.needing_room():
                vm.create(self.base(recipe), seed)
                with self._firewall.editing(machine) as stored:
                    stored.ipsets, stored.rules = rules.ipsets, rules.rules
                yield
        except AgentvmError:
            if vm.power() is Power.RUNNING:  # To the bake, a paused builder is a lost connection.
                vm.process.stalls.refuse_paused()
            raise
        finally:
            vm.destroy()

    def base(self, recipe: Recipe) -> Path:
        base = self._cache / "bases" / base_image.name_of(recipe)
        with self.exclusive():
            if integrity.damaged(base):
                with _anew(base) as draft:
                    base_image.make(recipe, draft, self._cache / "work", self._stack.new_log("base-image"))
                    integrity.write(draft)
        return base

    def keep(self, machine: Machine, recipe: Recipe) -> str:
        with self.exclusive(), _anew(self._baked(recipe.digest)) as draft:
            self._vm(machine).export(draft)
            integrity.write(draft)
        return recipe.digest

    def prune(self, stack: Stack) -> list[str]:
        def used(image: Path) -> bool:
            # The cache serves all of the user's stacks, whose templates are links to it.
            disk = image / qemu.DISK
            return self.template(image.name).exists() or (disk.exists() and disk.stat().st_nlink > 1)

        with self.exclusive():
            cached = [image for kind in ("bases", "images") for image in sorted((self._cache / kind).glob("*"))]
            unused = [image for image in cached if not used(image)]
            for image in unused:
                files.remove(image)
        return [str(image) for image in unused]

    def remove_unshared(self, stack: Stack) -> list[str]:
        """The stack's templates, and then all of the cache that nothing else has a link to."""
        files.remove(self._stack.private("templates"))
        if self._stack.shares_cache:  # A stack that is down has no links, and counts on its image for the next `up`.
            return []
        with self.exclusive():
            try:
                files.remove(work := self._cache / "work")
            except PermissionError:  # An interrupted build's files belong to ids that only its root can remove.
                process.run([*unshare("--map-auto"), "rm", "-rf", "--one-file-system", work])
            return self.prune(stack)

    def template(self, name: str) -> Path:
        return self._stack.private("templates", name)

    def make_template(self, name: str, image: str) -> None:
        if integrity.damaged(self.template(name)):
            with self.exclusive(), _anew(self.template(name)) as draft:
                share(self._baked(image), draft)

    def remove_template(self, name: str) -> None:
        files.remove(self.template(name))

    def _baked(self, name: str) -> Path:
        return self._cache / "images" / name


@contextmanager
def _anew(image: Path) -> Iterator[Path]:
    """In new files: guests may be running on the old ones."""
    if image.exists() and (path := integrity.damaged(image)):
        progress.say(f"{path} is damaged, and is being made again")
    files.remove(image)
    with files.new_directory(image) as draft:
        yield draft
