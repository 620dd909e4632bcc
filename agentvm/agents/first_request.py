"""Judges the small real request by which an agent shows, before a job is queued, that it can use its model."""

from agentvm.agents.agent import Agent
from agentvm.agents.events import GATEWAY_REFUSAL, Ended
from agentvm.errors import FailedError
from agentvm.text import one_line, parse_json


def require_answer(agent: Agent, guest: str, output: bytes, *, to_sign_in: str, to_reach: str) -> None:
    """Raise if the output shows a fault that every run would meet. The last two arguments are the fixes to offer."""
    reader, lines = agent.reader(), map(parse_json, output.splitlines())
    events = [event for line in lines if isinstance(line, dict) for event in reader.read(line)]
    if not (endings := [event for event in events if isinstance(event, Ended)]):
        raise FailedError(f"{agent.title} does not start in {guest}", f"try `{agent.name}` under `agentvm ssh {guest}`")
    ended = endings[-1]
    if GATEWAY_REFUSAL in ended.text:
        cause = f"{agent.title} cannot use its API in {guest}: {one_line(ended.text, 300)}"
        raise FailedError(cause, "see `agentvm status`")
    if ended.status in (401, 403):
        raise FailedError(f"{agent.title} cannot authenticate in {guest}: {one_line(ended.text, 200)}", to_sign_in)
    if ended.ending == "api-error" and not ended.status:
        cause = f"{agent.title} cannot reach its API from {guest}: {one_line(ended.text, 200)}"
        raise FailedError(cause, f"see `agentvm log {guest} --denied`; {to_reach}")
