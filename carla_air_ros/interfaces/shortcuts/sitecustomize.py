"""Keeps rosidl's ten generators from reading the same texts again and again, which takes most of their time.

Python imports this file at its start, because the builder puts the folder on the generators' PYTHONPATH.
"""

import functools
import hashlib
import os
import pickle
from pathlib import Path
from typing import Any

import em
from rosidl_parser import parser

_parse_idl = parser.parse_idl_string


def _parse_idl_once(idl_string: str, png_file: str | None = None) -> Any:
    path = Path(os.environ["PARSED_IDL_FOLDER"], hashlib.sha256(idl_string.encode()).hexdigest())
    if not path.exists():
        pending = path.with_suffix(f".{os.getpid()}")  # another generator may be at the same file
        pending.write_bytes(pickle.dumps(_parse_idl(idl_string, png_file)))
        pending.replace(path)
    return pickle.loads(path.read_bytes())


@functools.cache
def _tokens(prefix: str, template: str) -> list[Any]:
    return list(iter(em.Scanner(prefix, template).one, None))


def _expand(interpreter: Any, scanner: Any, variables: Any = None) -> None:
    """As empy's `Interpreter.parse`, which scans a template anew for each message."""
    for token in _tokens(scanner.prefix, scanner.rest()):
        token.run(interpreter, variables)


if __name__ == "sitecustomize":  # an import as a module of the package changes nothing
    parser.parse_idl_string = _parse_idl_once
    if em.__version__.startswith("3.3."):
        em.Interpreter.parse = _expand
