import pulumi

from agentvm import policy
from agentvm.guest.bake import recipe_for
from agentvm.spec import builder_machine
from agentvm.steps.common import Bake

from .site import Site


class GuestTemplate(pulumi.ComponentResource):
    """The template that guests are cloned from. Its disk image is built once for each set of settings, and cached."""

    def __init__(self, name: str, site: Site, opts: pulumi.ResourceOptions | None = None) -> None:
        deployment = site.deployment
        recipe = recipe_for(deployment.files.project, site.stack.template, deployment.host)
        super().__init__("agentvm:index:GuestTemplate", name, None, opts)

        child = pulumi.ResourceOptions(parent=self, depends_on=site.foundation)
        bake = site.step(
            Bake,
            name,
            child,
            builder=builder_machine(site.stack),
            recipe=recipe,
            rules=policy.builder_rules(deployment.with_host_ranges),
            dns=site.stack.network.dns,
            stock=site.backend.stock_image(f"{name}-stock", recipe, child) if site.backend.stock_image else None,
        )
        self.template = site.backend.template(name, recipe, bake.output("image"), child)
        self.resources = self.template.resources
        self.register_outputs({"recipe": recipe.digest})
