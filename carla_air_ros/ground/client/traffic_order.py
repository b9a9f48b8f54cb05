"""What the bridge asks of the Traffic Manager's process."""

from collections.abc import Sequence
from typing import NamedTuple


class TrafficOrder(NamedTuple):
    """One line of the process's input. The lists hold actor ids."""

    tick_id: int = 0  # of the snapshot to wait for
    seed: int | None = None  # setting it also restarts the cycles of all traffic lights
    take: Sequence[int] = ()
    release: Sequence[int] = ()
    brake: Sequence[int] = ()  # these are released too
    speeds_m_s: Sequence[tuple[int, float | None]] = ()  # by actor id. None is the road's limit.
    step: bool = False
