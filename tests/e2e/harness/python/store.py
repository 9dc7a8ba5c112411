"""Files in a local folder or in MinIO."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyarrow import fs


@dataclass
class Place:
    location: str
    # The AWS_* variables for an s3:// location, else empty.
    environment: dict[str, str]

    @property
    def path(self) -> str:
        return self.location.removeprefix("s3://").rstrip("/")

    @cached_property
    def filesystem(self) -> fs.FileSystem:
        if not self.environment:
            return fs.LocalFileSystem()
        return fs.S3FileSystem(
            access_key=self.environment["AWS_ACCESS_KEY_ID"],
            secret_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            region=self.environment["AWS_REGION"],
            endpoint_override=self.environment["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

    def read(self, file: str) -> bytes:
        with self.filesystem.open_input_stream(f"{self.path}/{file}", compression=None) as stream:
            return stream.read()


def create_bucket(place: Place) -> None:
    place.filesystem.create_dir(place.path)


def files(place: Place) -> list[str]:
    """Every file under the place, by its path from there, in order."""
    found = place.filesystem.get_file_info(fs.FileSelector(place.path, allow_not_found=True, recursive=True))
    return sorted(file.path.removeprefix(f"{place.path}/") for file in found if file.is_file)


@contextmanager
def local_copy(place: Place) -> Iterator[str]:
    """A folder with the place's files, under a name that no reader can take for a URL or a pattern."""
    with tempfile.TemporaryDirectory() as folder:
        for file in files(place):
            copy = Path(folder, file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(place.read(file))
        yield folder
