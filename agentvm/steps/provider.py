"""The dynamic provider that runs every step. Do not rename this module or its class: Pulumi's state stores both."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import dynamic

from agentvm import readings, steps
from agentvm.errors import AgentvmError, FailedError
from agentvm.steps import deleting
from agentvm.steps.step import DRIFT, Changed, Drift, Gone, Outputs, Step


class StepProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False  # The pickled provider holds only a step's kind, which is no secret.

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def check(self, _olds: Outputs, news: Outputs) -> dynamic.CheckResult:
        deleting.PROGRAM_RAN.set()
        return dynamic.CheckResult(news, [])

    def create(self, props: Outputs) -> dynamic.CreateResult:
        with _plain_errors():
            outputs = self._step(props).apply(None) or {}
        return dynamic.CreateResult(secrets.token_hex(8), props | outputs)

    def read(self, id_: str, props: Outputs) -> dynamic.ReadResult:
        with _plain_errors(), readings.shared():
            step = self._step(props)
            found = step.inspect(props)
        if isinstance(found, Gone):
            return dynamic.ReadResult("", {})
        outputs = {name: value for name, value in props.items() if name != DRIFT}
        outputs |= {DRIFT: found.reason} if isinstance(found, Drift) else {}
        # Restate the inputs in today's notation, so that a preview of an older state shows only real changes.
        return dynamic.ReadResult(id_, outputs, (found.step if isinstance(found, Changed) else step).encode())

    def diff(self, _id: str, _olds: Outputs, _news: Outputs) -> dynamic.DiffResult:
        step = self._step_class
        replaces = [name for name in step.replace_on if _olds.get(name) != _news.get(name)]
        if not replaces:
            with _plain_errors():
                step.check_change(step.decode(_olds), step.decode(_news))
        # Given None, Pulumi compares the inputs itself, and then shows only the ones that differ.
        return dynamic.DiffResult(DRIFT in _olds or None, replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Outputs, _news: Outputs) -> dynamic.UpdateResult:
        with _plain_errors():
            return dynamic.UpdateResult(_news | (self._step(_news).apply(_olds) or {}))

    def delete(self, _id: str, _props: Outputs) -> None:
        with _plain_errors():
            self._step(_props).remove(_props)

    @property
    def _step_class(self) -> type[Step]:
        return steps.BY_KIND[self.kind]

    def _step(self, props: Outputs) -> Step:
        return self._step_class.model_validate(props)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Keep Pulumi from printing a traceback for an error that already explains its cause and its fix."""
    try:
        yield
    except (AgentvmError, OSError) as error:
        sys.tracebacklimit = 0
        if isinstance(error, OSError):
            raise FailedError(str(error), "check disk space and file permissions, then run `agentvm up`") from None
        raise error from None
