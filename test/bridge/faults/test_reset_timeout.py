"""A reset that AirSim does not finish says that it timed out."""

import contextlib
import random
import re

from support import spoiling
from support.proxy import Proxy
from support.system import System


def test_a_reset_that_times_out_says_so():
    with (
        System("empty", start=False, timeout=3.0) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        system.start(host_port=proxy.airsim_port)
        system.pause()
        proxy.spoil(random.Random(0), lambda method, _: (spoiling.LOST, ()) if "Set" in method else None)
        result = system.ros.call("/reset_simulation").result
        proxy.stop_spoiling()
        system.stop()
    assert result.result == result.RESULT_OPERATION_FAILED and "has no AirSim" not in result.error_message
    assert re.search(
        r"not the drones: .*(not answered .* within|timed out after) [\d.]+ s", result.error_message
    )
