"""Memory for large messages on their way out."""

import contextlib
import os
import queue
from collections.abc import Iterator

import numpy as np

# More images at once than there are cores to spare would only push each other out of the cache.
LARGE_AT_ONCE = max(1, len(os.sched_getaffinity(0)) // 2)
_buffers: queue.LifoQueue[np.ndarray] = queue.LifoQueue()
for _ in range(LARGE_AT_ONCE):
    _buffers.put(np.empty(0, np.uint8))

SMALL_BYTES = 1 << 20
# After this long, the buffer's holder counts as stuck on a subscriber that other topics need not have.
BUFFER_WAIT_S = 0.25


@contextlib.contextmanager
def borrow_buffer(size: int) -> Iterator[np.ndarray]:
    """Waits for a free buffer, and gets the one used last. A small one need not wait."""
    buffer = None
    with contextlib.suppress(queue.Empty):
        buffer = None if size < SMALL_BYTES else _buffers.get(timeout=BUFFER_WAIT_S)
    if buffer is None:
        yield np.empty(size, np.uint8)
        return
    try:
        if len(buffer) < size:
            buffer = np.empty(size, np.uint8)
        yield buffer[:size]
    finally:
        _buffers.put(buffer)
