"""The step that makes the stack's certificate authority."""

from agentvm.authority import Authority
from agentvm.steps.step import Outputs, Step


class MakeAuthority(Step):
    """Keeps the authority in Pulumi's state. It depends on no VM, so it outlasts a gateway that is replaced."""

    kind = "Authority"
    output_names = ("certificate", "key")
    secret_output_names = ("key",)

    names: tuple[str, ...]

    def apply(self, before: Outputs | None) -> Outputs:
        authority = Authority.for_names(self.names, before["key"] if before else None)
        return {"certificate": authority.certificate, "key": authority.key}
