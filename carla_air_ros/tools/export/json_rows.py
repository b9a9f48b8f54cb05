"""JSON arrays that are too long for memory. Each row is one line, so that rows can be read one by one."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def rounded(values: Any, digits: int) -> Any:
    """Plain numbers, without the many digits that float32 gets in JSON."""
    return np.round(np.asarray(values, float), digits).tolist()


class RowWriter:
    """Writes a JSON array of objects, row by row."""

    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0
        self._file = path.open("x", encoding="ascii")
        self._file.write("[")

    def add(self, row: Row) -> None:
        try:
            line = _encode(row)
        except ValueError:  # JSON has null in the place of NaN and infinity
            line = _encode(json.loads(json.dumps(row), parse_constant=lambda _: None))
        self._file.write(f"{',' if self.count else ''}\n{line}")
        self.count += 1

    def close(self) -> None:
        with self._file:
            self._file.write("\n]\n")


def read_rows(path: Path, key: str, values: Iterable[Any]) -> Iterator[Row]:
    """The rows whose `key` has one of these values. Only those rows are parsed."""
    start, wanted = f'"{key}":', set(map(_encode, values))
    with path.open(encoding="ascii") as file:
        for line in file:
            if line[0] == "{" and line.partition(start)[2].partition(",")[0].rstrip("}\n") in wanted:
                yield json.loads(line.rstrip(",\n"))
