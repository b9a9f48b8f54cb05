"""The aerial node's one record of whether the drones are held still."""

import contextlib
import threading
from collections.abc import Iterator


class HoldState:
    """Whether AirSim's physics is held, so that it runs only in steps.

    Only the `Stepper` changes it. Any thread may read it.
    """

    def __init__(self, refusal: str = "") -> None:
        self.refusal = refusal  # see `AirSimSettings.step_refusal`
        self._is_requested = self._is_in_step = False
        self._changed = threading.Condition()

    @property
    def is_requested(self) -> bool:
        """Whether the ground node wants the drones held. With a `refusal`, they keep flying anyway."""
        return self._is_requested

    @property
    def is_held(self) -> bool:
        return self._is_requested and not self.refusal

    def request(self, held: bool) -> None:
        with self._changed:
            self._is_requested = held
            self._changed.notify_all()

    @contextlib.contextmanager
    def during_step(self) -> Iterator[None]:
        """Mark the time in which held physics runs."""
        with self._changed:
            self._is_in_step = True
            self._changed.notify_all()
        try:
            yield
        finally:
            self._is_in_step = False

    def wait_until_running(self, timeout_s: float) -> bool:
        """Wait until the physics runs, freely or in a step. Returns False after the timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: self._is_in_step or not self.is_held, timeout_s)
