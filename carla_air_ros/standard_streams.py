"""Lets a program outlive the reader of its output, as in `VERB | head`."""

import io
import sys
from typing import Any, TextIO


class _PipeEnd(io.FileIO):
    """A file that discards what is written once nobody reads it."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _reopened(stream: Any) -> TextIO:
    stream.flush()
    raw = _PipeEnd(stream.fileno(), "w", closefd=False)
    buffer: Any = raw if stream.write_through else io.BufferedWriter(raw)
    return io.TextIOWrapper(
        buffer, stream.encoding, stream.errors, None, stream.line_buffering, stream.write_through
    )


def ignore_closed_pipes() -> None:
    """Make `print` never raise `BrokenPipeError`, so that a verb finishes its work and restores the world.

    The usual remedy, to die of SIGPIPE, would skip the restoring, and would strike at a closed socket too.
    """
    for name in ("stdout", "stderr"):
        # Not a stream that is closed, or that a caller has replaced.
        if (stream := getattr(sys, name)) is not None and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _reopened(stream))
