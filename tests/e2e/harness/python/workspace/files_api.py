"""The Files API: files and directories in volumes."""

import os
import re
from email.utils import formatdate
from pathlib import Path
from typing import Any

from .errors import Rejected, invalid, not_found
from .messages import Reply, Request, json_reply
from .tenant import Tenant

PREFIX = "/api/2.0/fs/"
PAGE_SIZE = 1000


def handle(tenant: Tenant, request: Request) -> Reply:
    kind, _, path = request.path.removeprefix(PREFIX).partition("/")
    if not (local := tenant.store.volume_path(path)):
        raise not_found(f"The volume of /{path} does not exist.")
    try:
        match kind, request.method:
            case "files", "PUT":
                _put(tenant, request, local)
            case "files", "GET" | "HEAD":
                return _get(request, local)
            case "files", "DELETE":
                local.unlink()
            case "directories", "PUT":
                local.mkdir(parents=True, exist_ok=True)
            case "directories", "GET" | "HEAD":
                return json_reply(_list(request, local, f"/{path.rstrip('/')}"))
            case "directories", "DELETE":
                if any(local.iterdir()) or local in tenant.store.volumes.values():
                    raise Rejected(400, "FAILED_PRECONDITION", "The directory is not empty.")
                local.rmdir()
            case _:
                raise not_found(f"No API found for '{request.method} {request.path}'")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise not_found(f"/{path} does not exist.") from None
    except FileExistsError:
        raise Rejected(409, "ALREADY_EXISTS", f"/{path} already exists.") from None
    return Reply(204)


def _put(tenant: Tenant, request: Request, local: Path) -> None:
    draft = tenant.store.new_path("scratch")
    draft.write_bytes(request.body)
    try:
        local.parent.mkdir(parents=True, exist_ok=True)
        (os.link if request.query.get("overwrite") == "false" else os.replace)(draft, local)
    finally:
        draft.unlink(missing_ok=True)


def _get(request: Request, local: Path) -> Reply:
    content = local.read_bytes()
    headers = {"Content-Type": "application/octet-stream", "Accept-Ranges": "bytes"}
    headers["Last-Modified"] = formatdate(local.stat().st_mtime, usegmt=True)
    if "Range" not in request.headers:
        return Reply(200, content, headers)
    if not (wanted := re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", request.headers["Range"])):
        raise invalid("The Range header is invalid.")
    size = len(content)
    first = max(size - int(wanted[3]), 0) if wanted[3] else int(wanted[1])
    last = min(int(wanted[2] or size), size - 1)
    if first > last:
        raise Rejected(416, "OUT_OF_RANGE", "The range is not satisfiable.")
    return Reply(206, content[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{size}"})


def _list(request: Request, local: Path, path: str) -> dict[str, Any]:
    size = min(int(request.query.get("page_size", 0)) or PAGE_SIZE, PAGE_SIZE)
    after = bytes.fromhex(request.query.get("page_token", "")).decode()
    names = sorted(name for name in os.listdir(local) if name > after)
    contents = []
    for name in names[:size]:
        try:
            status, is_directory = (local / name).stat(), (local / name).is_dir()
        except FileNotFoundError:
            continue
        entry = {"name": name, "path": f"{path}/{name}{'/' if is_directory else ''}", "is_directory": is_directory}
        details = {"file_size": status.st_size, "last_modified": int(status.st_mtime * 1000)}
        contents.append(entry if is_directory else entry | details)
    page = {"contents": contents} if contents else {}
    return page | ({"next_page_token": names[size - 1].encode().hex()} if len(names) > size else {})
