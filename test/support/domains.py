"""ROS domain ids that no other test is using."""

import itertools
import os

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 4
_ids = itertools.cycle(range(20 + 20 * _WORKER, 40 + 20 * _WORKER))


def new_domain():
    return next(_ids)
