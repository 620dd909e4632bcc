"""Roles, users, tokens and ACLs, after pve-access-control's AccessControl.pm and RPCEnvironment.pm."""

import re
import time
import uuid

from fakepve import PveError
from fakepve.routing import die, param_error, split_list

from tests.support.pve.core import Core

ROOT = "root@pam"
# For each category: the privileges of its auditors, its users, its administrators, and of root alone.
GROUPS = {
    "VM": (
        "VM.Audit VM.GuestAgent.Audit",
        "VM.Config.CDROM VM.Config.Cloudinit VM.Console VM.Backup VM.GuestAgent.FileRead "
        "VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite VM.PowerMgmt",
        "VM.Config.Disk VM.Config.CPU VM.Config.Memory VM.Config.Network VM.Config.HWType VM.Config.Options "
        "VM.Allocate VM.Clone VM.GuestAgent.Unrestricted VM.Migrate VM.Replicate VM.Snapshot "
        "VM.Snapshot.Rollback",
        "",
    ),
    "Sys": (
        "Sys.Audit",
        "",
        "Sys.Console Sys.Syslog",
        "Sys.PowerMgmt Sys.Modify Sys.Incoming Sys.AccessNetwork",
    ),
    "Datastore": (
        "Datastore.Audit",
        "Datastore.AllocateSpace",
        "Datastore.Allocate Datastore.AllocateTemplate",
        "",
    ),
    "SDN": ("SDN.Audit", "SDN.Use", "SDN.Allocate", ""),
    "User": ("", "", "User.Modify Group.Allocate Realm.AllocateUser", "Realm.Allocate Permissions.Modify"),
    "Pool": ("Pool.Audit", "Pool.Audit", "Pool.Allocate", ""),
    "Mapping": ("Mapping.Audit", "Mapping.Use", "Mapping.Modify", ""),
}
PRIVILEGES = frozenset(name for group in GROUPS.values() for names in group for name in names.split())
ACL_PATH = re.compile(
    r"/|/access(/(groups|realm)(/[\w.-]+)?)?|/(nodes|storage)(/[\w.-]+)?|/pool(/[\w.-]+){0,3}|/vms(/[1-9]\d{2,})?"
    r"|/sdn(/zones(/[\w.-]+(/[\w.-]+(/[1-9]\d{0,3})?)?)?)?|/mapping(/[\w.-]+){0,2}"
)
TOP_PATHS = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")


class Cleared(str):
    """A user who has passed this fake's permission checks, so that fakepve's cruder ones are skipped."""


def _built_in_roles():
    roles = {"NoAccess": set(), "Administrator": set(PRIVILEGES), "PVEAdmin": set(), "PVEAuditor": set()}
    for category, (audit, user, admin, _) in GROUPS.items():
        roles[f"PVE{category}Admin"] = set(f"{audit} {user} {admin}".split())
        roles["PVEAdmin"] |= roles[f"PVE{category}Admin"] - {"Mapping.Modify"}
        roles["PVEAuditor"] |= set(audit.split())
        if user:
            roles[f"PVE{category}User"] = set(f"{audit} {user}".split())
    return roles | {"PVETemplateUser": {"VM.Clone", "VM.Audit"}}


def _normalise(path):
    return "/" + "/".join(part for part in path.split("/") if part)


class Access(Core):
    def __init__(self, settings):
        super().__init__(settings)
        self.acl = {}  # fakepve checks nothing while this is None.
        self.roles = _built_in_roles()
        self.accounts = {ROOT, "admin@pve"}
        self.separated = set()
        self.expiries = {}  # By user, in seconds since the epoch.
        self.datacenter_options = {}
        # (path, user or token) -> {role: whether it propagates}
        self.acls = {("/", "admin@pve"): {"Administrator": 1}}
        made = self._add_token({"userid": "admin@pve", "tokenid": "test", "privsep": 0})
        self.token = f"{made['full-tokenid']}={made['value']}"

    def _authenticate(self, request):
        who = super()._authenticate(request)
        if who and self.expiries.get(who.partition("!")[0], float("inf")) < time.time():
            raise PveError(401, "authentication failure")
        return who

    def check_tags(self, user, old, new):
        """Refuse a forbidden change of tags, as GuestHelpers.pm's assert_tag_permissions does for `free` and `none`."""
        if "Sys.Modify" in self.privileges(user, "/"):
            return
        is_free = self.datacenter_options.get("user-tag-access", {}).get("user-allow", "free") == "free"
        for tag in sorted(set(split_list(old)) ^ set(split_list(new))):
            if not is_free or tag in self.datacenter_options.get("registered-tags", ()):
                raise PveError(403, f"Permission check failed (/, Sys.Modify for modifying tag '{tag}')")

    def _roles_on(self, who, path):
        roles = {}
        parts = path.split("/")
        for step in (_normalise("/".join(parts[:n])) for n in range(1, len(parts) + 1)):
            here = {role: down for role, down in self.acls.get((step, who), {}).items() if down or step == path}
            roles = here or roles  # A deeper entry replaces what was inherited; it does not add to it.
        return roles

    def _pool_members(self, pool):
        storages = self.pool_info.get(pool, {}).get("storage", ())
        return [f"/vms/{vmid}" for vmid in self.pools[pool]] + [f"/storage/{name}" for name in storages]

    def privileges(self, who, path):
        """Return what a user or token holds on a path, as {privilege: whether it propagates}."""
        path = _normalise(path)
        if who == ROOT:
            return dict.fromkeys(PRIVILEGES, 1)
        owner, _, token = who.partition("!")
        if token and who not in self.separated:
            return self.privileges(owner, path)
        roles = self._roles_on(who, path)
        for pool in self.pools:
            if path in self._pool_members(pool):
                roles = dict.fromkeys(self._roles_on(who, f"/pool/{pool}"), 0) | roles
        held = {}
        for role, down in {} if "NoAccess" in roles else roles.items():
            held |= {name: held.get(name) or down for name in self.roles.get(role, ())}
        if token:
            limit = self.privileges(owner, path)
            held = {name: down and limit[name] for name, down in held.items() if name in limit}
        return held

    def allowed(self, user, path, priv):
        return isinstance(user, Cleared) or priv in self.privileges(user, path)

    def check_permissions(self, user, perms, values, declared=None):
        # fakepve lets any token of root@pam pass; Proxmox only root@pam itself.
        if user == ROOT or (perms and "check" not in perms and perms.get("user") in ("all", "world")):
            return
        if not perms or "check" not in perms:
            raise PveError(403, "Permission check failed (user != root@pam)")
        passed, reason = self._check(user, perms["check"], values, declared)
        if not passed:
            raise PveError(403, "Permission check failed" + (f" ({reason})" if reason else ""))

    def _sees_bridge(self, user, bridge):
        path = f"/sdn/zones/localnetwork/{bridge}"
        paths = [path, *(vlan for vlan, _ in self.acls if vlan.startswith(f"{path}/"))]
        return any({"SDN.Audit", "SDN.Use"} & self.privileges(user, p).keys() for p in paths)

    async def _permissions(self, v, user):
        who = v.get("userid", user)
        if user not in (who, who.partition("!")[0]):
            self.require(user, "/access", "Sys.Audit")
        if "path" in v:
            return {v["path"]: self.privileges(who, v["path"])}
        paths = {*TOP_PATHS, *(member for pool in self.pools for member in self._pool_members(pool))}
        for path, _ in self.acls:
            paths |= {_normalise(path.rsplit("/", n)[0]) for n in range(path.count("/"))}
        return {path: held for path in sorted(paths) if (held := self.privileges(who, path))}

    def _routes_identities(self):
        def handler(function):
            async def call(v, user):
                return function(v)

            return call

        return [(method, path, handler(function)) for (method, path), function in self._identity_calls().items()]

    def _identity_calls(self):
        return {
            ("GET", "/access/roles"): lambda _: [
                {"roleid": role, "privs": ",".join(sorted(names))} for role, names in self.roles.items()
            ],
            ("GET", "/access/users"): lambda _: [{"userid": name, "enable": 1} for name in sorted(self.accounts)],
            ("GET", "/cluster/sdn/vnets"): lambda _: [
                {"vnet": name, "zone": vnet["zone"], "type": "vnet"}
                for name, vnet in self.hosts[self.node].vnets.items()
            ],
            ("GET", "/cluster/options"): lambda _: dict(self.datacenter_options),
            ("POST", "/access/roles"): self._add_role,
            ("DELETE", "/access/roles/{roleid}"): self._delete_role,
            ("DELETE", "/access/users/{userid}"): self._delete_user,
            ("DELETE", "/access/users/{userid}/token/{tokenid}"): self._delete_token,
            ("PUT", "/access/roles/{roleid}"): self._modify_role,
            ("POST", "/access/users"): self._add_user,
            ("POST", "/access/users/{userid}/token/{tokenid}"): self._add_token,
            ("PUT", "/access/acl"): self._modify_acl,
        }

    def _add_role(self, v):
        if v["roleid"].upper().startswith("PVE"):
            raise param_error(roleid="cannot use role ID starting with the (case-insensitive) 'PVE' namespace")
        if v["roleid"] in self.roles:
            raise die(f"create role failed: role '{v['roleid']}' already exists")
        self.roles[v["roleid"]] = self._known_privileges(v)

    def _modify_role(self, v):
        if v["roleid"] not in self.roles.keys() - _built_in_roles().keys():
            raise die(f"update role failed: role '{v['roleid']}' does not exist or is built in")
        kept = self.roles[v["roleid"]] if v.get("append") else set()
        self.roles[v["roleid"]] = kept | self._known_privileges(v)

    @staticmethod
    def _known_privileges(v):
        names = set(split_list(v.get("privs")))
        for name in sorted(names - PRIVILEGES):
            raise param_error(privs=f"invalid format - invalid privilege '{name}'")
        return names

    def _add_user(self, v):
        if v["userid"] in self.accounts:
            raise die(f"create user failed: user '{v['userid']}' already exists")
        self.accounts.add(v["userid"])
        if v.get("expire"):
            self.expiries[v["userid"]] = v["expire"]

    def _delete_user(self, v):
        """Delete a user. As in Proxmox, deleting one that does not exist is no error."""
        user = v["userid"]
        self.accounts.discard(user)
        self.expiries.pop(user, None)
        self.apitokens = {name: secret for name, secret in self.apitokens.items() if name.partition("!")[0] != user}
        self.acls = {key: roles for key, roles in self.acls.items() if key[1].partition("!")[0] != user}

    def _delete_token(self, v):
        if not self.apitokens.pop(f"{v['userid']}!{v['tokenid']}", None):
            raise die(f"no such token '{v['tokenid']}' for user '{v['userid']}'")

    def _delete_role(self, v):
        if self.roles.pop(v["roleid"], None) is None:
            raise die(f"delete role failed: role '{v['roleid']}' does not exist")

    def _add_token(self, v):
        name = f"{v['userid']}!{v['tokenid']}"
        if v["userid"] not in self.accounts:
            raise die(f"no such user ('{v['userid']}')")
        if name in self.apitokens:
            raise param_error(tokenid="Token already exists.")
        self.apitokens[name] = str(uuid.uuid4())
        if v.get("privsep", 1):
            self.separated.add(name)
        return {"full-tokenid": name, "value": self.apitokens[name], "info": {"privsep": v.get("privsep", 1)}}

    def _modify_acl(self, v):
        path = _normalise(v["path"])
        users, tokens, roles = (split_list(v.get(key)) for key in ("users", "tokens", "roles"))
        if not users and not tokens:
            raise param_error(users="either 'users', 'groups' or 'tokens' is required.")
        if not ACL_PATH.fullmatch(path):
            raise param_error(path=f"invalid ACL path '{v['path']}'")
        kinds = (
            ("role", roles, self.roles),
            ("user", users, self.accounts),
            ("token", tokens, self.apitokens),
        )
        for kind, names, known in kinds:
            for name in sorted(set(names) - set(known)):
                raise die(f"ACL update failed: {kind} '{name}' does not exist")
        for who in users + tokens:
            entry = self.acls.setdefault((path, who), {})
            for role in roles:
                if v.get("delete"):
                    entry.pop(role, None)
                else:
                    entry[role] = v.get("propagate", 1)
