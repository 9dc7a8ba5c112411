"""Files that SQL reads by path, from a volume or a bucket."""

import glob
import re
from fnmatch import fnmatchcase

import pyarrow.parquet as pq

from . import storage
from .catalog import Session
from .errors import SqlError
from .lexer import quote

UNREADABLE = re.compile(r"timeUnit=nanoseconds|^Time\(|^UUID|^Interval|^Float16")


def relation(session: Session, path: str, file_format: str) -> str:
    return relation_of(*matching(session, path), file_format)


def matching(session: Session, path: str) -> tuple[str, list[str]]:
    """The folder, and the files in it, that a file's name, a folder's or a glob stands for."""
    location = path.removeprefix("dbfs:").rstrip("/")
    if not location.startswith("s3://"):
        if not location.startswith("/Volumes/"):
            raise SqlError("STAND_IN_CANNOT", f"The stand-in reads only volumes and s3://, not {path}.")
        if not (local := session.store.volume_path(location)):
            raise SqlError("UC_VOLUME_NOT_FOUND", f"The volume of {path} does not exist.")
        location = str(local)
    folder = re.split(r"[{*?\[]", location)[0].rpartition("/")[0]
    patterns = _expand(location[len(folder) + 1 :])
    plain = {pattern for pattern in patterns if not glob.has_magic(pattern)}
    wild = [pattern for pattern in patterns if pattern not in plain]

    def matches(name: str) -> bool:
        parts = name.split("/")
        paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        found = any(each in plain or any(fnmatchcase(each, pattern) for pattern in wild) for each in paths)
        return found and not parts[-1].startswith(("_", "."))

    if not (names := list(filter(matches, storage.files_under(folder)))):
        raise SqlError("PATH_NOT_FOUND", f"Path does not exist: {path}.")
    return folder, names


def relation_of(folder: str, names: list[str], file_format: str) -> str:
    if (file_format := file_format.lower()) == "parquet":
        _check_types(f"{folder}/{names[0]}")
    listed = names[0] if len(names) == 1 else "{" + ",".join(names) + "}"
    return f"{file_format}.{quote(f'{folder}/{listed}')}"


def _expand(pattern: str) -> list[str]:
    if not (group := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    choices = (pattern[: group.start()] + choice + pattern[group.end() :] for choice in group[1].split(","))
    return [each for choice in choices for each in _expand(choice)]


def _check_types(location: str) -> None:
    system, path = storage.locate(location)
    for column in pq.read_metadata(path, filesystem=system).schema:
        if UNREADABLE.search(str(column.logical_type)):
            raise SqlError("PARQUET_TYPE_ILLEGAL", f"Illegal Parquet type: {column.logical_type}.")
