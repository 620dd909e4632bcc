"""Predicting what a preview would replace or delete, using Pulumi's mocks instead of its CLI and the plugin.

This does not see the consequences of a replacement, such as the removal of the resources that depend on it.
"""

import asyncio
import base64
import contextvars
import json
import pickle
import runpy

import pulumi
import yaml
from pulumi.runtime import rpc
from pulumi.runtime.mocks import MockMonitor

from tests.formats.samples import stored_resources

MADE_UP_API_KEY = "sk-ant-api03-made-up-for-this-sample"

# The inputs that plugin 8.3.0 is known to change in place. A change to any other counts as a replacement.
IN_PLACE = {
    "VmLegacy": {
        "acpi", "agent", "bootOrders", "cdrom", "cpu", "deleteUnreferencedDisksOnDestroy", "description", "hotplug",
        "memory", "name", "networkDevices", "onBoot", "operatingSystem", "poolId", "protection", "purgeOnDestroy",
        "rebootAfterUpdate", "rngs", "scsiHardware", "serialDevices", "started", "stopOnDestroy", "tabletDevice",
        "tags", "vga",
    },
    "OptionsLegacy": {
        "dhcp", "enabled", "inputPolicy", "ipfilter", "logLevelIn", "logLevelOut", "macfilter", "ndp", "outputPolicy",
        "radv",
    },
    "IpsetLegacy": {"comment"},
    "RulesLegacy": {"rules"},
    "Bridge": {"autostart", "comment", "vids", "vlanAware"},
}  # fmt: skip


def kind_and_name(urn):
    *_, kinds, name = urn.split("::")
    return kinds.rpartition(":")[2], name


def may_be_replaced(urn):
    """Return whether an upgrade may harmlessly replace the resource: the template, or the stateless BridgeGuard."""
    return "GuestTemplate" in urn or kind_and_name(urn)[0] == "BridgeGuard"


def as_declared(value, token):
    """Return a stored value as the program declared it: without the plugin's defaults, and with secrets decrypted."""
    if isinstance(value, list):
        return [as_declared(each, token) for each in value]
    if not isinstance(value, dict):
        return value
    filled_in = {"__defaults", *value.get("__defaults", ())}
    secrets = {"token": token, "apiToken": token, "api_key": MADE_UP_API_KEY}
    return {
        key: secrets.get(key) if isinstance(each, dict) and "ciphertext" in each else as_declared(each, token)
        for key, each in value.items()
        if key not in filled_in
    }


def provider_of(step):
    """Unpickle a step's provider from the state, as Pulumi does."""
    return pickle.loads(base64.b64decode(step["__provider"]))


class StoredState(MockMonitor, pulumi.runtime.Mocks):
    """A mock that answers for each resource with its stored id and outputs, and records what the program declares."""

    def __init__(self, resources, token):
        super().__init__(self)
        self.stored = {each["urn"]: as_declared(each, token) for each in resources}
        self.declared = {}
        self.released = set()
        self._urns = {}

    def make_urn(self, parent, type_, name):
        # The mocks keep only the last of a parent's types, and the engine keeps them all but the stack's.
        parents = parent.split("::")[2] if parent else "pulumi:pulumi:Stack"
        types = type_ if parents == "pulumi:pulumi:Stack" else f"{parents}${type_}"
        return f"urn:pulumi:{pulumi.get_stack()}::{pulumi.get_project()}::{types}::{name}"

    def RegisterResource(self, request):  # noqa: N802
        urn = self._urns[request.type, request.name] = self.make_urn(request.parent, request.type, request.name)
        self.declared[urn] = request
        return super().RegisterResource(request)

    def ReadResource(self, request):  # noqa: N802
        """Record a resource that is read under its own URN and id, since Pulumi then stops managing it."""
        urn = self._urns[request.type, request.name] = self.make_urn(request.parent, request.type, request.name)
        if self.stored.get(urn, {}).get("id") == request.id:
            self.released.add(urn)
        return super().ReadResource(request)

    def new_resource(self, args):
        stored = self.stored.get(self._urns[args.typ, args.name], {})
        given = {key: value for key, value in args.inputs.items() if value is not None}
        return stored.get("id"), stored.get("outputs", {}) | given

    def call(self, args):
        raise AssertionError(f"unplanned call of {args.token}")


def destructive_changes(stack_files, token=None):
    """Run the project's program, and return (operation, kind, name) for each replacement or deletion."""
    state = StoredState(stored_resources(stack_files), token)
    # Pulumi keeps its settings and root resource in context variables, where an earlier test's would be found.
    contextvars.Context().run(_run_program, stack_files, state, token)
    found = set()
    for urn, stored in state.stored.items():
        if may_be_replaced(urn) or kind_and_name(urn) == (
            "pulumi-python",
            "default",
        ):  # The engine declares that provider itself.
            continue
        if urn in state.released:
            continue
        if urn not in state.declared:
            found.add(("delete", *kind_and_name(urn)))
        elif stored.get("custom") and _is_replaced(stored, state.declared[urn]):
            found.add(("replace", *kind_and_name(urn)))
    return found


def _run_program(stack_files, state, token):
    config = yaml.safe_load(stack_files.file.read_text())["config"]
    secrets = {"agentvm:token": token, "agentvm:anthropic_api_key": MADE_UP_API_KEY}
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        pulumi.runtime.set_all_config({key: secrets.get(key) or json.dumps(value) for key, value in config.items()})
        pulumi.runtime.set_mocks(state, project="agentvm", stack=stack_files.name, preview=True, monitor=state)
        pulumi.runtime.test(lambda: runpy.run_path(str(stack_files.project.root / "__main__.py")) and None)()
    finally:
        loop.close()
        asyncio.set_event_loop(None)


def _is_replaced(stored, request):
    old, new = stored["inputs"], _unwrap_secrets(rpc.deserialize_properties(request.object, keep_unknowns=True))
    ignored = set(request.ignoreChanges)
    changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)} - ignored
    if changed & set(request.replaceOnChanges):
        return True
    if "__provider" in old:
        return bool(provider_of(old).diff(stored["id"], stored["outputs"], new).replaces)
    if stored["type"].startswith("pulumi:providers:"):
        return old["endpoint"] != new["endpoint"]
    return bool(changed - IN_PLACE.get(kind_and_name(stored["urn"])[0], set()))


def _unwrap_secrets(inputs):
    return {key: rpc.unwrap_rpc_secret(value) for key, value in inputs.items()}
