"""The component for the template that a stack's machines are cloned from."""

from typing import Never

import pulumi
from pulumi import Output, ResourceOptions

from agentvm import policy
from agentvm.guest import bake
from agentvm.spec import Download, Recipe, builder_machine
from agentvm.steps.common import Bake

from .component import Component, unknown
from .site import Site

_UNPINNED = "unpinned"  # This stands for the recipe's digest in a preview that lacks a pin.


class GuestTemplate(Component):
    """The template that `agentvm:template` describes. Its disk image is baked once for each recipe, and cached.

    :param name: The component's name.
    :param site: The stack. Its `template.cloud_config` names a cloud-config of your own, which runs in the bake.
    """

    image: Output[str]
    """The baked disk image: a volume on Proxmox, or the name of a directory in the local cache."""
    vm_id: Output[int | None]
    """The template's VMID on Proxmox, which is not `template.id` while an old template has that. None locally."""
    recipe: Output[str]
    """A digest of all that goes into the image. When it changes, a new image is baked."""

    def __init__(self, name: str, site: Site, opts: ResourceOptions | None = None, **settings: Never) -> None:
        site.refuse_settings("GuestTemplate", "template", settings)
        deployment, declared, recipe = site.deployment, site.stack.template, _recipe(site)
        stock = declared.image.url if isinstance(declared.image, Download) else declared.image
        inputs = {"stack": deployment.files.name, "stock": stock, "cloud_config": declared.cloud_config}
        backend, foundation = site.backend, site.foundation
        super().__init__("GuestTemplate", name, inputs, opts)

        child = self._child(*foundation)
        baked = site.step(
            Bake,
            name,
            child,
            builder=builder_machine(site.stack),
            recipe=recipe or unknown(),
            rules=policy.builder_rules(deployment.with_host_ranges),
            dns=site.stack.network.dns,
            stock=backend.stock_image(f"{name}-stock", recipe, child) if backend.stock_image else None,
        )
        self.name = name
        self.image = baked.output("image")
        self.template = backend.template(name, recipe.digest if recipe else _UNPINNED, self.image, child)
        self.vm_id = Output.from_input(self.template.vm_id)
        self.recipe = Output.from_input(recipe.digest) if recipe else unknown()
        self._register("image", "vm_id", "recipe")


def _recipe(site: Site) -> Recipe | None:
    """Return the template's recipe, or None in a preview if a download has yet to be pinned."""
    project, template, host = site.deployment.files.project, site.stack.template, site.deployment.host
    if pulumi.runtime.is_dry_run() and (missing := bake.missing_pins(project, template, host)):
        bake.check_files(project, template)
        pulumi.warn(f"pins.json lacks {', '.join(missing)}, which `up` will look up and record there")
        return None
    return bake.recipe_for(project, template, host)
