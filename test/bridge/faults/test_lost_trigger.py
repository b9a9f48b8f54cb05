"""`rmw_wait` of Fast DDS reads a guard condition and then clears it, so a trigger in between is lost."""

from carla_air_ros.ros.executor_calls import ExecutorCalls
from support.domains import new_domain
from support.ros import Ros


def test_a_call_reaches_the_executor_although_its_trigger_is_lost(monkeypatch):
    ros, calls = Ros(new_domain()), []
    try:
        executor = ExecutorCalls(ros.node)
        (guard,) = ros.node.guards
        monkeypatch.setattr(guard, "trigger", lambda: None)
        executor.post(lambda: calls.append("response"))
        assert ros.wait(lambda: calls, timeout_s=20) == ["response"]
    finally:
        ros.close()
