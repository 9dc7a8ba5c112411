"""Personal tokens, and OAuth from machine to machine."""

import base64
import secrets
from urllib.parse import parse_qsl

from .errors import Rejected
from .messages import Reply, Request, json_reply
from .tenant import Tenant


def client(tenants: list[Tenant], request: Request) -> Tenant | None:
    for tenant in tenants:
        basic = base64.b64encode(f"{tenant.client_id}:{tenant.client_secret}".encode()).decode()
        if request.headers["Authorization"] == f"Basic {basic}":
            return tenant
    return None


def issue_token(tenant: Tenant | None, request: Request) -> Reply:
    form = dict(parse_qsl(request.body.decode()))
    if not tenant:
        return json_reply({"error": "invalid_client", "error_description": "Client authentication failed"}, 401)
    if (form.get("grant_type"), form.get("scope")) != ("client_credentials", "all-apis"):
        return json_reply({"error": "invalid_request", "error_description": "Wrong grant_type or scope"}, 400)
    token = f"oauth-{secrets.token_hex(16)}"
    tenant.oauth_tokens[token] = True
    return json_reply({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "scope": "all-apis"})


def bearer(tenants: list[Tenant], request: Request, subject: str) -> Tenant:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    for tenant in tenants if scheme == "Bearer" else []:
        if token == tenant.token:
            return tenant
        if token in tenant.oauth_tokens:
            if tenant.oauth_tokens[token] and not tenant.fault("expired_token", subject):
                return tenant
            tenant.oauth_tokens[token] = False
            raise Rejected(403, "PERMISSION_DENIED", "Token is expired")
    raise Rejected(401, "UNAUTHENTICATED", "Credential was not sent or was of an unsupported type for this API.")
