"""Reads what Lakeferry wrote, with none of Lakeferry's code.

Each line of input is `[function, arguments]` in JSON, and is answered by a line `{"Ok": ...}` or `{"Err": ...}`.
"""

import json
import sys
import traceback
from collections.abc import Callable
from typing import Any

import compare
import delta_log
import engines
import feed
import other_writer
import store

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "changes_since": feed.changes_since,
    "create_bucket": store.create_bucket,
    "describe": delta_log.describe,
    "differences": compare.differences,
    "files": store.files,
    "other_writer": other_writer.act,
    "sql": engines.json_rows,
    "sql_at": engines.json_rows_at,
    "stray_files": delta_log.stray_files,
    "unexplained_changes": feed.unexplained_changes,
}


def main() -> None:
    for line in sys.stdin:
        function, arguments = json.loads(line)
        arguments["place"] = store.Place(**arguments["place"])
        try:
            answer = json.dumps({"Ok": FUNCTIONS[function](**arguments)}, allow_nan=False)
        except Exception:
            answer = json.dumps({"Err": traceback.format_exc()})
        print(answer, flush=True)


if __name__ == "__main__":
    main()
