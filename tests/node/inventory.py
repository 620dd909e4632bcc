"""All that a token can see of a cluster, as plain data, to be compared before and after."""

from agentvm.hosts.proxmox.api import ApiError

# These keys change by themselves, or with any edit to the file that holds them.
_VOLATILE = {"digest", "lock", "next-run", "priority", "active", "exists"}


def take(api, node):
    """Return the cluster's data, by API path. A refused read is recorded too, so that it must stay refused."""
    guests = api.get("/cluster/resources", type="vm")
    paths = ["/cluster/backup", "/cluster/options", "/storage", f"/nodes/{node}/network"]
    paths += [f"/cluster/firewall/{part}" for part in ("options", "rules", "ipset", "groups", "aliases")]
    paths += [f"/nodes/{node}/firewall/{part}" for part in ("options", "rules")]
    for guest in guests:
        parts = ("config", "snapshot", "firewall/options", "firewall/rules", "firewall/ipset")
        paths += [f"/nodes/{guest['node']}/{guest['id']}/{part}" for part in parts]
    found = {path: _read(api, path) for path in paths}
    for guest in guests:
        state = api.get(f"/nodes/{guest['node']}/{guest['id']}/status/current")["status"]
        found[f"{guest['id']} is"] = [state, guest.get("pool")]
    for storage in api.get(f"/nodes/{node}/storage", enabled=True):
        volumes = api.get(f"/nodes/{node}/storage/{storage['storage']}/content") if storage.get("active") else []
        found[f"volumes on {storage['storage']}"] = sorted(volume["volid"] for volume in volumes)
    return found


def _read(api, path):
    try:
        found = _without_volatile(api.get(path))
    except ApiError as error:
        return f"refused with {error.status}"
    # Only rules are listed in an order that means something, and each has its position.
    return sorted(found, key=repr) if isinstance(found, list) else found


def _without_volatile(value):
    if isinstance(value, dict):
        lists = {key: ",".join(sorted(value[key].split(","))) for key in ("content", "nodes") if key in value}
        return {key: _without_volatile(each) for key, each in sorted((value | lists).items()) if key not in _VOLATILE}
    return list(map(_without_volatile, value)) if isinstance(value, list) else value
