"""Starts the programs that the package carries. This file must run on Python 3.6."""

import os
import signal
import sys

_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin")


def path_of(name: str) -> str:
    """In a checkout the package has none, and PATH decides."""
    return os.path.join(_FOLDER, name) if os.path.isdir(_FOLDER) else name


def main() -> None:
    # Python ignores these two, which the program would inherit.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    program = os.path.join(_FOLDER, os.path.basename(sys.argv[0]))
    os.execv(program, [program, *sys.argv[1:]])
