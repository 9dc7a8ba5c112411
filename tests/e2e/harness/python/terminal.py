"""Runs a command on a pseudo-terminal, and copies what it draws to stdout."""

import pty
import sys

pty.spawn(sys.argv[1:])
