"""Sail, running inside this process. It knows tables only by their paths."""

import os
import re
import warnings

import pyarrow as pa
from pysail.spark import SparkConnectServer
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from . import datatypes
from .errors import SqlError

ERROR_CLASSES = {
    "MERGE_CARDINALITY_VIOLATION": "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE",
    "(?i)not.null|non-nullable": "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
    "cannot resolve attribute|attribute .* is missing|No field named": "UNRESOLVED_COLUMN",
    "Cannot cast string|Error parsing": "CAST_INVALID_INPUT",
    "Can't cast value|too large to store": "CAST_OVERFLOW",
}

_server: SparkConnectServer
_spark: SparkSession


def start() -> None:
    global _server, _spark
    warnings.simplefilter("ignore", FutureWarning)
    os.environ.setdefault("RUST_LOG", "error")
    os.environ.setdefault("SAIL_SPARK__SESSION_TIMEOUT_SECS", "86400")
    os.environ.setdefault("SAIL_EXECUTION__DEFAULT_PARALLELISM", "1")
    _server = SparkConnectServer(ip="127.0.0.1")
    _server.start()
    _spark = SparkSession.builder.remote(f"sc://127.0.0.1:{_server.listening_address[1]}").getOrCreate()
    _spark.conf.set("spark.sql.session.timeZone", "UTC")
    _spark.conf.set("spark.sql.ansi.enabled", "true")


def run(sql: str) -> pa.Table:
    """The result has the Arrow types that Databricks would send."""
    try:
        table = _spark.sql(sql).toArrow()
    except PySparkException as error:
        message = re.sub(r"^\[DELTA_NOT_NULL\w+\] ", "", str(error))
        known = (name for pattern, name in ERROR_CLASSES.items() if re.search(pattern, message))
        raise SqlError(next(known, "SAIL_ERROR"), message) from None
    columns = [column.cast(datatypes.to_arrow(datatypes.from_arrow(column.type))) for column in table.columns]
    return pa.Table.from_arrays(columns, names=table.column_names)
