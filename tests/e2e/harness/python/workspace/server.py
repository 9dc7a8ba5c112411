"""Routes requests, and injects the faults that happen on the wire."""

import contextlib
import itertools
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from . import auth, control, files_api, statements_api
from .errors import Rejected, not_found
from .messages import Reply, Request, json_reply
from .tenant import Tenant


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, port: int, folder: Path) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.folder = folder
        self.tenants: dict[str, Tenant] = {}
        self.numbers = itertools.count(1)

    def route(self, request: Request) -> Reply | None:
        """None loses the reply."""
        tenants, subject = list(self.tenants.values()), f"{request.method} {request.path}"
        match request.path.split("/")[1:]:
            case ["control", "tenants"]:
                tenant = Tenant(f"catalog_{next(self.numbers)}", self.folder)
                self.tenants[tenant.catalog] = tenant
                return json_reply(control.credentials(tenant))
            case ["control", catalog, action] if catalog in self.tenants:
                return json_reply(control.handle(self.tenants[catalog], action, request.json()))
            case ["oidc", ".well-known", "oauth-authorization-server"]:
                return json_reply({"token_endpoint": f"http://{request.headers['Host']}/oidc/v1/token"})
            case ["oidc", "v1", "token"] if request.method == "POST":
                if tenant := auth.client(tenants, request):
                    _refuse_if_injected(tenant, subject)
                return auth.issue_token(tenant, request)
            case ["links", catalog, id_, index] if catalog in self.tenants:
                tenant = self.tenants[catalog]
                _refuse_if_injected(tenant, subject)
                reply = statements_api.download(tenant, request, id_, int(index))
                return None if tenant.fault("lost_reply", subject) else reply
        return _api(tenants, request, subject)


def _api(tenants: list[Tenant], request: Request, subject: str) -> Reply | None:
    submits = request.method == "POST" and request.path.rstrip("/") == statements_api.PREFIX
    subject += f" {request.json().get('statement')}" if submits else ""
    tenant = auth.bearer(tenants, request, subject)
    _refuse_if_injected(tenant, subject)
    if request.path.startswith(statements_api.PREFIX):
        reply = statements_api.handle(tenant, request)
    elif request.path.startswith(files_api.PREFIX):
        reply = files_api.handle(tenant, request)
    else:
        raise not_found(f"No API found for '{subject}'")
    return None if tenant.fault("lost_reply", subject) else reply


def _refuse_if_injected(tenant: Tenant, subject: str) -> None:
    if fault := tenant.fault("status", subject):
        code = "REQUEST_LIMIT_EXCEEDED" if fault.status == 429 else "TEMPORARILY_UNAVAILABLE"
        raise Rejected(fault.status, code, "Please try again later.", {"Retry-After": str(int(fault.seconds))})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def _serve(self) -> None:
        path, _, query = self.path.partition("?")
        request = Request(self.command, unquote(path), dict(parse_qsl(query)), self.headers, self._body())
        try:
            reply = self.server.route(request)
        except Rejected as error:
            reply = json_reply({"error_code": error.code, "message": str(error)}, error.status, error.headers)
        except Exception:
            reply = json_reply({"error_code": "INTERNAL_ERROR", "message": traceback.format_exc()}, 500)
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Content-Length": str(len(reply.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _serve

    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self._read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _read(self, size: int) -> bytes:
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionAbortedError
        return content

    def handle(self) -> None:
        # Tests kill clients at any moment.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass
