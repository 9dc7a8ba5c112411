"""python -m workspace PORT FOLDER"""

import sys
from pathlib import Path

from . import engine
from .server import Server

engine.start()
server = Server(int(sys.argv[1]), Path(sys.argv[2]).resolve())
print("listening", flush=True)
server.serve_forever()
