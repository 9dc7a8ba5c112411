"""The two ways in which Databricks says no."""

SQL_STATES = {
    "CAST_INVALID_INPUT": "22018",
    "CAST_OVERFLOW": "22003",
    "COLUMN_ALREADY_EXISTS": "42711",
    "DELTA_CONCURRENT_APPEND": "2D521",
    "DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES": "42K05",
    "DELTA_MISSING_CHANGE_DATA": "KD002",
    "DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE": "21506",
    "DELTA_NOT_NULL_CONSTRAINT_VIOLATED": "23502",
    "DELTA_REPLACE_WHERE_MISMATCH": "44000",
    "DELTA_VERSION_NOT_FOUND": "22003",
    "NO_SUCH_CATALOG_EXCEPTION": "42704",
    "PARSE_SYNTAX_ERROR": "42601",
    "PATH_NOT_FOUND": "42K03",
    "SCHEMA_ALREADY_EXISTS": "42P06",
    "SCHEMA_NOT_FOUND": "42704",
    "STAND_IN_CANNOT": "0A000",
    "TABLE_OR_VIEW_ALREADY_EXISTS": "42P07",
    "TABLE_OR_VIEW_NOT_FOUND": "42P01",
    "UC_VOLUME_NOT_FOUND": "42704",
    "UNBOUND_SQL_PARAMETER": "42P02",
    "UNRESOLVED_COLUMN": "42703",
}


class SqlError(Exception):
    """A statement that ends as FAILED."""

    def __init__(self, error_class: str, message: str) -> None:
        self.sql_state = SQL_STATES.get(error_class, "42000")
        super().__init__(f"[{error_class}] {message} SQLSTATE: {self.sql_state}")


class Rejected(Exception):
    """A request that is answered with an error status."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}


def invalid(message: str) -> Rejected:
    return Rejected(400, "INVALID_PARAMETER_VALUE", message)


def not_found(message: str) -> Rejected:
    return Rejected(404, "NOT_FOUND", message)
