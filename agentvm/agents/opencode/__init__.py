"""OpenCode, which can use the models of several providers, or one of the owner's own."""

import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from agentvm.agents import first_request
from agentvm.agents.agent import UNATTENDED, Ask, Command, Extensions, GuestView, Launch, Link, Package, Places, Task
from agentvm.agents.opencode import models, settings
from agentvm.agents.opencode.events import OpenCodeReader
from agentvm.agents.providers import Provider
from agentvm.errors import FailedError, InputError

# With a title, it makes no request for one, whose cost it would not report.
_HEADLESS = ("opencode", "run", "--format=json", "--auto", "--title=agentvm")
_GUARDED = b'{"type":"agentvm_guarded"}'
_DATA = ".local/share/opencode"


class OpenCode:
    name, title = "opencode", "OpenCode"
    # The baseline build also runs on the processors without AVX2 that some mini PCs have.
    package = Package("opencode-linux-x64-baseline", "1.19.5", "bin/opencode")
    providers: tuple[Provider, ...] = settings.PROVIDERS
    takes_own_model = True
    credentials: tuple[str, ...] = tuple(provider.variable for provider in settings.PROVIDERS)
    places = Places(
        conversation=(settings.CONVERSATIONS, f"{_DATA}/tool-output"),
        sign_in=(f"{_DATA}/auth.json", f"{_DATA}/mcp-auth.json", f"{_DATA}/opencode.db"),
        logs=(f"{_DATA}/log", "/tmp/opencode"),
    )
    extensions = Extensions(
        (".opencode", "opencode.json", "opencode.jsonc"),
        r"(\.opencode/|\.config/opencode/)?opencode\.jsonc?|(\.opencode|\.config/opencode)/(plugin|tool|command)s?/[^/]+",
        lambda path, *_: ["the settings" if ".json" in path else "the code"],
    )
    outcome_kinds: tuple[str, ...] = ("agentvm_start", "text", "step_finish", "agentvm_limit", "error", "agentvm_end")

    def managed_files(self, guest: GuestView) -> Mapping[str, bytes | Link]:
        return settings.managed_files(guest)

    def variables(self, guest: GuestView) -> Mapping[str, str]:
        """Its launcher sets all that it needs."""
        return {}

    def require_possible(self, guest: GuestView, task: Task) -> None:
        chosen = models.choose(guest, task.model, task.passed).provider
        # `prepare` tries only the default provider, which a model's name may override.
        for provider in (each for each in self.providers if each.name == chosen):
            if provider.name not in guest.keys and provider.variable not in {*task.passed, *guest.project_variables}:
                raise InputError(
                    f"OpenCode has no key of {provider.title}'s in {guest.name}, so it cannot use {task.model}",
                    f"list `{provider.name}` in the guest's `api_key`, or pass `--env {provider.variable}`",
                )
        if chosen != models.OWN:
            return
        if not guest.own_model:
            raise InputError(
                f"{guest.name} has no model of its own, so OpenCode cannot use {task.model}",
                "give the guest a `model`, or name one of Anthropic's or OpenAI's as anthropic/NAME or openai/NAME",
            )
        if task.max_cost:
            raise InputError(
                f"{guest.name}'s own model has no price, so OpenCode cannot hold a limit on its cost",
                "pass `--max-cost none`, and limit the run by `--max-turns` or by time",
            )

    def prepare(self, guest: GuestView, passed: Collection[str], ask: Ask) -> Launch:
        provider = models.choose(guest, None, passed).provider
        probe = _command(
            ["--agent=agentvm-probe"],
            "Ready?",
            {"isProbe": True, "withoutServers": True, "provider": provider, "passed": sorted(passed)},
        )
        output = ask(replace(probe, variables={**probe.variables, "AGENTVM_OPENCODE_LOCKED": "yes"}))
        if output and _GUARDED not in output.splitlines():
            raise FailedError(
                f"OpenCode in {guest.name} cannot call the guard, so it is given no model",
                f"run `agentvm up`, and then see `agentvm verify {guest.name}`",
            )
        if guest.own_model:
            to_sign_in = f"give the guest the server's key as {settings.OWN_KEY_VARIABLE}, under `secrets`"
            to_reach = f"check that a server listens at {guest.own_model.url}, and not only on its own loopback"
        else:
            to_sign_in = (
                f"give the guest `api_key: true` or a `model`, or pass `--env {'` or `--env '.join(self.credentials)}`"
            )
            to_reach = f"the guest's list needs `{provider or 'anthropic` or `openai'}`"
        first_request.require_answer(self, guest.name, output, to_sign_in=to_sign_in, to_reach=to_reach)
        return Launch()

    def command(self, guest: GuestView, task: Task, launch: Launch) -> Command:
        choice = models.choose(guest, task.model, task.passed)
        options = [f"--model={choice.provider}/{choice.model}"] if choice.model else []
        options += [f"--session={task.session}"] if task.resumes else []
        for_plugin = {
            "provider": choice.provider,
            "model": choice.model,
            "passed": sorted(task.passed),
            "instructions": UNATTENDED,
            "maxTurns": task.max_turns,
            "maxCost": task.max_cost,
            "resumes": task.session if task.resumes else None,
        }
        return _command([*launch.options, *options], task.prompt, for_plugin)

    def reader(self) -> OpenCodeReader:
        return OpenCodeReader()


def _command(options: list[str], prompt: str, for_plugin: Mapping[str, Any]) -> Command:
    # The database never reaches the disk: conversation.js says why. To resume, a second process has to fill it.
    database = f"/dev/shm/agentvm-opencode-{secrets.token_hex(8)}" if for_plugin.get("resumes") else ":memory:"
    return Command(
        [*_HEADLESS, *options], prompt, {"AGENTVM_OPENCODE_RUN": json.dumps(for_plugin), "OPENCODE_DB": database}
    )
