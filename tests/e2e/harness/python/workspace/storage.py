"""Files on the local disk, or in the S3 server that the environment names."""

import functools
import os
import uuid
from pathlib import Path

from pyarrow import fs

from .errors import SqlError


@functools.cache
def _s3() -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
    )


def locate(location: str) -> tuple[fs.FileSystem, str]:
    if location.startswith("/"):
        return fs.LocalFileSystem(), location
    if location.startswith("s3://") and "AWS_ENDPOINT_URL" in os.environ:
        return _s3(), location.removeprefix("s3://")
    raise SqlError("STAND_IN_CANNOT", f"The stand-in cannot reach {location}.")


def read(location: str) -> bytes | None:
    system, path = locate(location)
    try:
        with system.open_input_file(path) as file:
            return file.read()
    except FileNotFoundError:
        return None


def write(location: str, content: bytes) -> None:
    """A reader sees all of the file or none of it."""
    system, path = locate(location)
    if location.startswith("/"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        draft = Path(path).with_name(f".{uuid.uuid4()}.tmp")
        draft.write_bytes(content)
        draft.replace(path)
    else:
        with system.open_output_stream(path, compression=None) as file:
            file.write(content)


def files_under(location: str) -> list[str]:
    """Their paths from that folder."""
    system, path = locate(location)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return sorted(each.path[len(path) :].lstrip("/") for each in found if each.is_file)
