"""Storages and the files on them, after pve-storage's API2/Storage/Status.pm."""

import dataclasses
import email
import hashlib
import re
import time

from fakepve import PveError, TaskError
from fakepve.qemu import drives_of
from fakepve.routing import die, ok, param_error, split_list
from fakepve.server import API, USER

from tests.support.pve.core import GIB, Core, between_requests

UPLOAD_FIELDS = ("content", "checksum-algorithm", "checksum", "filename")
EXTENSIONS = {
    "iso": (r"(?i).+\.(iso|img)", "wrong file extension"),
    "vztmpl": (r"(?i).+\.tar(\.(gz|xz|zst|bz2))?", "wrong file extension"),
    "import": (r".+\.(ova|qcow2|raw|vmdk)", "invalid filename or wrong extension"),
}


@dataclasses.dataclass(frozen=True)
class Content:
    data: bytes = b""
    # If set, this is the digest under every algorithm, so that a test need not have the real image.
    checksum: str | None = None
    size: int = 400 * 1024**2
    disk_size: int = 3 * GIB
    format: str = "qcow2"

    def digest(self, algorithm):
        return (self.checksum or hashlib.new(algorithm, self.data).hexdigest()).lower()


async def read_upload(request):
    """Return the upload form's fields, and the file's bytes."""
    header = f"Content-Type: {request.headers.get('Content-Type')}\r\n\r\n".encode()
    fields, data = {}, None
    for part in email.message_from_bytes(header + await request.read()).walk():
        if part.get_filename():
            fields["filename"], data = part.get_filename(), part.get_payload(decode=True)
        elif name := part.get_param("name", header="content-disposition"):
            fields[name] = part.get_payload()
    return fields, data


def _verify_checksum(content, v):
    if v.get("checksum") and (got := content.digest(v["checksum-algorithm"])) != v["checksum"].lower():
        raise TaskError(f"checksum mismatch: got '{got}' != expect '{v['checksum']}'")


class Files(Core):
    def __init__(self, settings):
        super().__init__(settings)
        files = {
            "type": "dir",
            "path": "/var/lib/vz",
            "content": "iso,vztmpl,backup,import",
            "total": 94 * GIB,
        }
        disks = {"content": "images,rootdir", "total": 800 * GIB}
        self.storages = {"local": files}
        if settings.zfs:
            self.storages["local-zfs"] = disks | {"type": "zfspool", "pool": "rpool/data", "sparse": 1}
        else:
            self.storages["local-lvm"] = disks | {"type": "lvmthin", "vgname": "pve", "thinpool": "data"}
        self.urls = {}
        self._volumes_by_place = {}
        self._enter_node(self.node)

    def register_url(self, url, **content):
        """Make a URL downloadable. The keywords are the fields of `Content`."""
        self.urls[url] = Content(**content)

    def volumes(self, storage, node=None):
        """Return the volumes that a node sees on a storage, by name."""
        place = None if self.storages[storage].get("shared") else node or self.node
        return self._volumes_by_place.setdefault((place, storage), {})

    @between_requests
    def file_bytes(self, volid, node=None):
        storage, _, name = volid.partition(":")
        return self.volumes(storage, node)[name]["file"].data

    @between_requests
    def seed(self, vmid):
        """Return the bytes of the one ISO in a VM's drives."""
        vm = self.vm(vmid)
        (volid,) = (volume for _, volume, _ in drives_of(vm.config) if ":iso/" in volume)
        return self.file_bytes(volid, vm.node)

    def _enter_node(self, node):
        # fakepve has one set of volumes for each storage, but every node has its own `local`.
        for name, store in self.storages.items():
            store.setdefault("active", 1)
            store.setdefault("files", set())
            store["volumes"] = self.volumes(name, node)

    async def _answer(self, request, handler, generic, path_node):
        self._enter_node(path_node if path_node in self.nodes else self.node)
        return await super()._answer(request, handler, generic, path_node)

    def _volumes(self, name):
        return self.storages[name].setdefault("volumes", {})

    def _routes_files(self):
        return [("GET", "/nodes/{node}/query-url-metadata", self._url_metadata)]

    async def _url_metadata(self, v, user):
        if v["url"] not in self.urls:
            raise die("invalid server response: '404 Not Found'")
        name = v["url"].partition("?")[0].rpartition("/")[2]
        return {"filename": name, "size": self.urls[v["url"]].size, "mimetype": "application/octet-stream"}

    def _file_name(self, v, unsupported):
        store = self._active_store(v["storage"], v["node"])
        if "path" not in store:
            raise die(f"can't upload to storage type '{store['type']}', not a file based storage!")
        if v["content"] not in split_list(store["content"]):
            raise die(f"storage '{v['storage']}' {unsupported}")
        name = re.sub(r"[^a-zA-Z0-9_.-]", "_", re.split(r"[/\\]", v["filename"])[-1])
        pattern, complaint = EXTENSIONS[v["content"]]
        if not re.fullmatch(pattern, name):
            raise param_error(filename=complaint)
        return name

    def _keep_file(self, storage, kind, name, content):
        if content.size > self._space(self.storages[storage])[2]:
            raise TaskError("write error: No space left on device")
        self.store_file(storage, name, content.size, kind)
        self._volumes(storage)[f"{kind}/{name}"] |= {"file": content, "ctime": int(time.time())}

    async def _download_url(self, request):
        return await self._checked(request, self._download)

    async def _download(self, v, user):
        kind = v["content"]
        name = self._file_name(v, f"is not configured for content-type '{kind}'")

        def work():
            if v.get("compression") and kind != "iso":
                raise TaskError(f"decompression not supported for {kind}")
            if present := self._volumes(v["storage"]).get(f"{kind}/{name}"):
                if not v.get("checksum"):
                    path = self._volume_path(v["storage"], f"{kind}/{name}", kind)
                    raise TaskError(f"refusing to override existing file '{path}'")
                return _verify_checksum(present["file"], v)
            content = self.urls.get(v["url"])
            if content is None:
                raise TaskError("download failed: exit code 8")
            _verify_checksum(content, v)
            claimed = name.rpartition(".")[2]
            if kind == "import" and claimed not in ("raw", content.format):
                raise TaskError(f"qemu-img: Could not open '{name}': Image is not in {claimed} format")
            return self._keep_file(v["storage"], kind, name, content)

        return await self._run_task(v["node"], "download", name, user, work)

    async def _upload(self, request):
        fields, data = await read_upload(request)
        if data is None or request.content_length is None:
            raise PveError(400, "bad upload request")
        # The real parser looks for each field in turn, and drops whatever it passes on the way.
        if list(fields) != [name for name in UPLOAD_FIELDS if name in fields]:
            raise PveError(400, f"the form's fields are not in the order {UPLOAD_FIELDS}")

        async def upload(_, v):
            name = self._file_name(v, f"does not support '{v['content']}' content")
            content = Content(data, size=len(data), disk_size=len(data), format="raw")

            def work():
                _verify_checksum(content, v)
                self._keep_file(v["storage"], v["content"], name, content)

            return await self._run_task(v["node"], "imgcopy", "", request[USER], work)

        return ok(await self.answer(request, self.resolve(request, API), fields, request[USER], upload))

    async def _content_info(self, v, user):
        info = await super()._content_info(v, user)
        storage, name, *_ = self._volume_target(v)
        volume = self._volumes(storage)[name]
        if volume["content"] == "import":
            info |= {"size": volume["file"].disk_size, "used": volume["size"]}
        return info
