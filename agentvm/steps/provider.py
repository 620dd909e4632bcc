"""The dynamic provider that runs every step. State refers to it by this module's and class's name."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import dynamic

from agentvm import steps
from agentvm.errors import AgentvmError, FailedError
from agentvm.steps import deleting
from agentvm.steps.step import DRIFT, Drift, Gone, Outputs, Step


class StepProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False  # It holds a step's kind, and nothing else.

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def check(self, _olds: Outputs, news: Outputs) -> dynamic.CheckResult:
        deleting.PROGRAM_RAN.set()
        return dynamic.CheckResult(news, [])

    def create(self, props: Outputs) -> dynamic.CreateResult:
        with _plain_errors():
            outputs = self._step(props).apply(None)
        return dynamic.CreateResult(secrets.token_hex(8), props | outputs)

    def read(self, id_: str, props: Outputs) -> dynamic.ReadResult:
        with _plain_errors():
            found = self._step(props).inspect(props)
        if isinstance(found, Gone):
            return dynamic.ReadResult("", {})
        outputs = {name: value for name, value in props.items() if name != DRIFT}
        return dynamic.ReadResult(id_, outputs | ({DRIFT: found.reason} if isinstance(found, Drift) else {}))

    def diff(self, _id: str, _olds: Outputs, _news: Outputs) -> dynamic.DiffResult:
        changed = [name for name in self._type.model_fields if _olds.get(name) != _news.get(name)]
        replaces = [name for name in changed if name in self._type.replace_on]
        if not replaces:
            with _plain_errors():
                self._type.check_change(_olds, _news)
        return dynamic.DiffResult(bool(changed) or DRIFT in _olds, replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Outputs, _news: Outputs) -> dynamic.UpdateResult:
        with _plain_errors():
            return dynamic.UpdateResult(_news | self._step(_news).apply(_olds))

    def delete(self, _id: str, _props: Outputs) -> None:
        with _plain_errors():
            self._step(_props).remove(_props)

    @property
    def _type(self) -> type[Step]:
        return steps.BY_KIND[self.kind]

    def _step(self, props: Outputs) -> Step:
        return self._type.model_validate(props)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Pulumi prints the traceback of whatever a provider raises. Ours have said all there is to say."""
    try:
        yield
    except (AgentvmError, OSError) as error:
        sys.tracebacklimit = 0
        if isinstance(error, OSError):
            raise FailedError(str(error), "mend it, and run `agentvm up` again") from None
        raise error from None
