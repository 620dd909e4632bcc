"""What the scripted APIs of every model share. Each one's module adds its own wire format."""

import json
from dataclasses import dataclass, field


@dataclass
class Refusal:
    """An error in place of a reply, so many `times`; None is for ever."""

    status: int
    kind: str = "api_error"
    message: str = "scripted"
    headers: dict = field(default_factory=dict)
    times: int | None = None


class BaseScript:
    """One conversation: each step in turn, and then the answer.

    A step is a shell command, a Call, a list of Calls to make at once, a Refusal, or a function that is given the
    request and returns nothing, to wait or look around at that point.

    A subclass has `shell`, which makes a command's Call, and `reported`, `calling`, `error` and `answering`.
    """

    usage = {"input_tokens": 1, "output_tokens": 1}  # noqa: RUF012

    def __init__(self, steps, answer, usage=None):
        steps = [self.shell(step) if isinstance(step, str) else step for step in steps]
        self.steps = [step if isinstance(step, list | Refusal) or callable(step) else [step] for step in steps]
        self.calls = [call for step in self.steps if isinstance(step, list) for call in step]
        self.answer, self.usage = answer, usage or self.usage

    @property
    def results(self):
        return [call.result for call in self.calls]

    def reply(self, request):
        """The status, the headers and the body."""
        reported = self.reported(request)
        for call in self.calls:
            call.result = reported.get(call.id, call.result)
        done = [n for n, step in enumerate(self.steps, 1) if isinstance(step, list) and step[0].id in reported]
        for step in self.steps[max(done, default=0) :]:
            if isinstance(step, list):
                return self.calling(step, request)
            if callable(step):
                step(request)
            elif step.times != 0:
                step.times = step.times and step.times - 1
                headers = {"Content-Type": "application/json", **step.headers}
                return step.status, headers, json.dumps(self.error(step)).encode()
        return self.answering()


class BaseApi:
    """Plays scripts on a socket of the caller's, and notes all `requests`. Its `url` has no /v1.

    A subclass has `kind`, its class of script, and the methods `is_call`, `offers_tools` and `said`.
    """

    def __init__(self, url):
        self.url, self.requests, self._scripts = url, [], []
        self.aside = self.kind([], "aside")  # For a request that offers no tools, such as for the session's title.
        self.script()

    def script(self, *steps, answer="done", prompt="", usage=None):
        """From now on, for conversations that have `prompt` in a user's message, such as a subagent's."""
        script = self.kind(steps, answer, usage)
        self._scripts.insert(0, (prompt, script))
        return script

    def reply(self, request):
        self.requests.append(request)
        if not self.is_call(request):
            return 404, {}, b""
        if not self.offers_tools(request):
            return self.aside.reply(request)
        said = self.said(request)
        by_fit = sorted(self._scripts, key=lambda entry: not entry[0])
        return next(script for prompt, script in by_fit if prompt in said).reply(request)
