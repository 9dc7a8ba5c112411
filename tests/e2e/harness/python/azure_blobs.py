"""Works on a container in Azurite: azure_blobs.py CONTAINER create | download FOLDER"""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from pyarrow import fs


def main(container: str, action: str, *folder: str) -> None:
    address = urlsplit(os.environ["AZURITE_BLOB_STORAGE_URL"]).netloc
    azure = fs.AzureFileSystem(
        os.environ["AZURE_STORAGE_ACCOUNT_NAME"],
        account_key=os.environ["AZURE_STORAGE_ACCOUNT_KEY"],
        blob_storage_authority=address,
        dfs_storage_authority=address,
        blob_storage_scheme="http",
        dfs_storage_scheme="http",
    )
    if action == "create":
        azure.create_dir(container)
        return
    for blob in azure.get_file_info(fs.FileSelector(container, recursive=True)):
        if blob.is_file:
            copy = Path(*folder, blob.path.removeprefix(f"{container}/"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(azure.open_input_file(blob.path).read())


if __name__ == "__main__":
    main(*sys.argv[1:])
