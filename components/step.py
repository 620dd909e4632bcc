"""The adapter that declares agentvm's steps as Pulumi resources."""

import types
from functools import cache
from typing import Any

import pulumi
from pydantic_core import to_jsonable_python

from agentvm.guest.deployment import Deployment
from agentvm.steps.provider import StepProvider
from agentvm.steps.step import Step


class StepResource(pulumi.dynamic.Resource):
    def output(self, name: str) -> pulumi.Output[str]:
        value: pulumi.Output[str] = getattr(self, name)
        return value


class Steps:
    """Declares steps. Each stores the stack's name, host and token as inputs, since `destroy` reads only the state."""

    def __init__(self, deployment: Deployment, token: pulumi.Output[str] | None) -> None:
        self._shared = {"stack": deployment.files.name, "on": deployment.stack.host, "token": token}

    def __call__(self, step: type[Step], name: str, opts: pulumi.ResourceOptions, /, **inputs: Any) -> StepResource:
        props = {
            key: value if isinstance(value, pulumi.Output) else to_jsonable_python(value, exclude_none=True)
            for key, value in (self._shared | inputs | dict.fromkeys(step.output_names)).items()
        }
        secrets = [key for key, field in step.model_fields.items() if not field.repr and props.get(key) is not None]
        opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=secrets))
        return _resource_type(step.kind)(StepProvider(step.kind), name, props, opts)


@cache
def _resource_type(kind: str) -> type[StepResource]:
    return types.new_class(kind, (StepResource,), {"module": "agentvm", "name": kind})
