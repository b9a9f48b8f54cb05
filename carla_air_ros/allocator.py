"""Tunes glibc's malloc for a process that handles large messages."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Reuse the memory of images and clouds, which would go back to the kernel and be faulted in anew."""
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
