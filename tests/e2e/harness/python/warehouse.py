"""Asks the stand-in for a Databricks workspace for a query's rows, as Arrow, which loses no digits."""

import json
import time
from typing import Any
from urllib.parse import parse_qsl, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import pyarrow as pa

OPENER = build_opener(ProxyHandler({}))


def query(location: str, sql: str) -> pa.Table:
    url = urlsplit(location)
    options = dict(parse_qsl(url.query))

    def call(path: str, body: dict[str, str] | None = None) -> Any:
        headers = {"Authorization": f"Bearer {options['token']}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        return json.load(OPENER.open(Request(f"http://{url.netloc}/api/2.0/sql/statements{path}", data, headers)))

    place = {"warehouse_id": options["warehouse"], "catalog": url.path.strip("/")}
    reply = call("", place | {"statement": sql, "disposition": "EXTERNAL_LINKS", "format": "ARROW_STREAM"})
    while reply["status"]["state"] in ("PENDING", "RUNNING"):
        time.sleep(0.05)
        reply = call(f"/{reply['statement_id']}")
    assert reply["status"]["state"] == "SUCCEEDED", reply["status"]
    pieces = []
    for index in range(reply["manifest"]["total_chunk_count"]):
        link = call(f"/{reply['statement_id']}/result/chunks/{index}")["external_links"][0]
        download = OPENER.open(Request(link["external_link"], headers=link.get("http_headers", {})))
        pieces.append(pa.ipc.open_stream(download.read()).read_all())
    empty = {column["name"]: [] for column in reply["manifest"]["schema"]["columns"]}
    return pa.concat_tables(pieces) if pieces else pa.table(empty)


def text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, list):
        return (
            "{"
            + ",".join("NULL" if item is None else json.dumps(text(item), ensure_ascii=False) for item in value)
            + "}"
        )
    return None if value is None else str(value)
