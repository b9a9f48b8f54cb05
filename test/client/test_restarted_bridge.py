"""What a client is told when the bridge is killed and started again."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from carla_air_ros.client import connect
from carla_air_ros.errors import BridgeError
from support.system import System


def test_a_question_that_went_to_the_killed_bridge_is_answered_by_the_new_one():
    with System([]) as system, connect(domain_id=system.domain_id) as sim, ThreadPoolExecutor() as pool:
        sim.protect_spawned()
        system.stop(signal.SIGKILL)
        asked = pool.submit(sim.protect_spawned)
        system.start()
        with pytest.raises(BridgeError, match="the bridge has (restarted|gone)"):  # DDS forgets it after 20 s
            asked.result()
