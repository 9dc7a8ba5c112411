"""The Statement Execution API, and the links that results are downloaded from."""

import json
import re
import threading
import time
from datetime import UTC, datetime
from typing import Any

from .errors import Rejected, invalid, not_found
from .messages import Reply, Request, json_reply
from .statement import Statement
from .tenant import Tenant

PREFIX = "/api/2.0/sql/statements"
MOST_STATEMENT_BYTES = 16 << 20
MOST_PARAMETERS = 255
LINK_SECONDS = 900
LINK_HEADERS = {"x-stand-in-link-key": "must-be-sent"}


def handle(tenant: Tenant, request: Request) -> Reply:
    match request.method, request.path.removeprefix(PREFIX).strip("/").split("/"):
        case "POST", [""]:
            return json_reply(_describe(tenant, request, _submit(tenant, request.json())))
        case "GET", [id_]:
            return json_reply(_describe(tenant, request, _find(tenant, id_)))
        case "GET", [id_, "result", "chunks", index] if index.isdigit():
            statement = _find(tenant, id_)
            if tenant.fault("result_gone", statement.sql):
                statement.status = {"state": "CLOSED"}
            if statement.status["state"] == "CLOSED":
                raise not_found(f"The result of the statement {id_} is no longer available.")
            return json_reply(_chunk(tenant, request, statement, int(index)))
        case "POST", [id_, "cancel"]:
            _find(tenant, id_).cancelled.set()
            return json_reply({})
    raise not_found(f"No API found for '{request.method} {request.path}'")


def download(tenant: Tenant, request: Request, id_: str, index: int) -> Reply:
    """Answers as a cloud's store does."""

    def refusal(status: int, code: str, message: str) -> Reply:
        return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())

    statement = _find(tenant, id_)
    if "Authorization" in request.headers:
        return refusal(400, "InvalidArgument", "Only one auth mechanism allowed")
    if any(request.headers[name] != value for name, value in LINK_HEADERS.items()):
        return refusal(403, "SignatureDoesNotMatch", "A signed header is missing")
    if float(request.query.get("expires", 0)) < time.time() or not statement.result:
        return refusal(403, "AccessDenied", "Request has expired")
    tenant.hold("held_download", statement.sql)
    return Reply(200, statement.result.contents[index])


def _find(tenant: Tenant, id_: str) -> Statement:
    if id_ not in tenant.statements:
        raise not_found(f"The statement {id_} was not found.")
    return tenant.statements[id_]


def _submit(tenant: Tenant, body: dict[str, Any]) -> Statement:
    _check(tenant, body)
    wait = re.fullmatch(r"(\d+)s", str(body.get("wait_timeout", "10s")))
    if not wait or (seconds := int(wait[1])) not in (0, *range(5, 51)):
        raise invalid("The wait_timeout field must be 0 seconds, or between 5 and 50 seconds.")
    statement = Statement(tenant, body)
    tenant.record(statement)
    threading.Thread(target=statement.run, daemon=True).start()
    if seconds and not statement.ended.wait(seconds) and body.get("on_wait_timeout") == "CANCEL":
        statement.cancelled.set()
        statement.ended.wait(1)
    return statement


def _check(tenant: Tenant, body: dict[str, Any]) -> None:
    if not body.get("statement") or not body.get("warehouse_id"):
        raise invalid("The statement and warehouse_id fields are required.")
    if body["warehouse_id"] != tenant.warehouse:
        raise Rejected(404, "RESOURCE_DOES_NOT_EXIST", f"SQL warehouse {body['warehouse_id']} does not exist.")
    if len(body["statement"].encode()) > MOST_STATEMENT_BYTES:
        raise invalid("The statement is larger than 16 MiB.")
    if len(body.get("parameters") or []) > MOST_PARAMETERS:
        raise invalid(f"The statement has more than {MOST_PARAMETERS} parameters.")
    if len(body.get("query_tags") or []) > 20:
        raise invalid("The statement has more than 20 query tags.")
    delivery = body.get("disposition", "INLINE"), body.get("format", "JSON_ARRAY")
    if delivery not in (("INLINE", "JSON_ARRAY"), ("EXTERNAL_LINKS", "JSON_ARRAY"), ("EXTERNAL_LINKS", "ARROW_STREAM")):
        raise invalid("The disposition {} cannot be used with the format {}.".format(*delivery))


def _describe(tenant: Tenant, request: Request, statement: Statement) -> dict[str, Any]:
    status = statement.status
    reply = {"statement_id": statement.id, "status": status}
    if status["state"] != "SUCCEEDED":
        return reply
    if not (result := statement.result):
        manifest = {"format": "JSON_ARRAY", "schema": {"column_count": 0}, "total_chunk_count": 0, "total_row_count": 0}
        return reply | {"manifest": manifest | {"truncated": False}, "result": {}}
    first = _chunk(tenant, request, statement, 0) if result.chunks else {}
    return reply | {"manifest": result.manifest, "result": first}


def _chunk(tenant: Tenant, request: Request, statement: Statement, index: int) -> dict[str, Any]:
    if not (result := statement.result) or index >= len(result.chunks):
        raise invalid(f"The statement has no chunk {index}.")
    chunk: dict[str, Any] = dict(result.chunks[index])
    if index + 1 < len(result.chunks):
        chunk["next_chunk_index"] = index + 1
        chunk["next_chunk_internal_link"] = f"{PREFIX}/{statement.id}/result/chunks/{index + 1}"
    if result.inline:
        return chunk | {"data_array": json.loads(result.contents[index])}
    expires = int(time.time()) + LINK_SECONDS
    # A link that lapses early, so that only the download can tell.
    honoured = 0 if tenant.fault("expired_link", statement.sql) else expires
    link = f"http://{request.headers['Host']}/links/{tenant.catalog}/{statement.id}/{index}?expires={honoured}"
    expiration = datetime.fromtimestamp(expires, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return {"external_links": [chunk | {"external_link": link, "expiration": expiration, "http_headers": LINK_HEADERS}]}
