"""Limits a sensor's rate to its `sensor_tick`."""

# Steps are float32, so ten of 0.01 s are a little short of 0.1 s.
ROUNDING = 1e-5


class Pace:
    """A rate limiter that lets one sample pass per period on average, at any tick rate."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._due_s = float("-inf")

    def passes(self, now_s: float) -> bool:
        late_s, slack_s = now_s - self._due_s, self._period_s * ROUNDING
        if late_s < -slack_s:
            return False
        is_catching_up = slack_s < late_s < self._period_s
        self._due_s = (self._due_s if is_catching_up else now_s) + self._period_s
        return True
