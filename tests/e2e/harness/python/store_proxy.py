"""Stands in front of MinIO and plays another kind of store: store_proxy.py PORT BEHAVIOUR

It signs each request afresh with the AWS_* variables, so it may change any header.
"""

import hashlib
import hmac
import os
import sys
import threading
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

PORT, BEHAVIOUR = int(sys.argv[1]), sys.argv[2]
MINIO = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc
PASSED_ON = ("range", "if-none-match", "content-md5", "content-type")
FIRST_COMMIT = threading.Semaphore(1)


def signed(method: str, path: str, query: str, body: bytes) -> dict[str, str]:
    """The headers of AWS Signature Version 4."""
    now = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": MINIO, "x-amz-content-sha256": digest, "x-amz-date": now}
    names = ";".join(headers)
    request = "\n".join(
        [method, path, query, *(f"{name}:{value}" for name, value in headers.items()), "", names, digest]
    )
    scope = [now[:8], os.environ["AWS_REGION"], "s3", "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", now, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope, text]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join([os.environ["AWS_ACCESS_KEY_ID"], *scope])
    authorization = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": authorization}


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self) -> None:
        url = urlsplit(self.path)
        path = quote(unquote(url.path))
        options = sorted(parse_qsl(url.query, keep_blank_values=True))
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in options)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))

        headers = {name: self.headers[name] for name in PASSED_ON if name in self.headers}
        if BEHAVIOUR == "Gcs" and self.headers.get("x-goog-if-generation-match") == "0":
            headers["if-none-match"] = "*"
        if BEHAVIOUR == "IgnoreConditions":
            headers.pop("if-none-match", None)

        connection = HTTPConnection(MINIO)
        connection.request(self.command, f"{path}?{query}", body, headers | signed(self.command, path, query, body))
        reply = connection.getresponse()
        content = reply.read()
        connection.close()

        is_commit = self.command == "PUT" and "/_delta_log/" in path
        if BEHAVIOUR == "LoseFirstCommitReply" and is_commit and FIRST_COMMIT.acquire(blocking=False):
            print("lost a reply", flush=True)
            self.send_error(503)
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("content-length", reply.getheader("content-length", str(len(content))))
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = forward


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Proxy)
    print("listening", flush=True)
    server.serve_forever()
