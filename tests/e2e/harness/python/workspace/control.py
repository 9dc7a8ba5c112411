"""What the harness asks of the stand-in. None of it is recorded or meets a fault."""

from typing import Any

from . import storage
from .catalog import Session
from .errors import Rejected, SqlError, not_found
from .execute import execute
from .result import json_rows
from .tenant import Fault, Tenant


def credentials(tenant: Tenant) -> dict[str, str]:
    return {name: getattr(tenant, name) for name in ("catalog", "token", "client_id", "client_secret", "warehouse")}


def handle(tenant: Tenant, action: str, body: dict[str, Any]) -> Any:
    session, statements = Session(tenant.store, tenant.catalog), list(tenant.statements.values())
    held = [each for each in tenant.holds if not each.released.is_set()]
    try:
        match action:
            case "sql":
                rows = execute(session, body["statement"])
                return [] if rows is None else json_rows(rows)
            case "table_path":
                return session.table(session.qualify([body["schema"], body["table"]])).log.location
            case "volume_files":
                volumes = sorted(tenant.store.volumes.items())
                return [
                    "/".join(["/Volumes", *name, file]) for name, at in volumes for file in storage.files_under(str(at))
                ]
            case "statements":
                return [each.sql for each in statements]
            case "cancelled":
                return [each.sql for each in statements if each.cancelled.is_set()]
            case "held":
                return [each.subject for each in held]
            case "most_concurrent":
                return tenant.most_concurrent
            case "tokens_issued":
                return len(tenant.oauth_tokens)
            case "faults_left":
                return sum(fault.times for fault in tenant.faults)
            case "inject":
                return tenant.faults.append(Fault(**body))
            case "release":
                for hold in held:
                    hold.released.set()
                    if hold.ended:
                        hold.ended.wait()
                return None
    except SqlError as error:
        raise Rejected(400, "BAD_REQUEST", str(error)) from None
    raise not_found(f"There is no action {action}.")
