"""An HTTP request and its reply."""

import json
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

from .errors import Rejected


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            return json.loads(self.body or b"{}")
        except ValueError as error:
            raise Rejected(400, "MALFORMED_REQUEST", f"Invalid JSON given in the body: {error}") from None


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"} | (headers or {}))
