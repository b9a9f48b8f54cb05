"""The sandbox's drone, which is fitted to AirLib, flown without any process. All in `map`."""

import numpy as np
from scipy.spatial.transform import Rotation

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.sandbox.air.airframe import STEP_NS, ZERO, Airframe, State, axes_of
from carla_air_ros.sandbox.air.simple_flight import Goal, SimpleFlight

HALF_TURN = np.array([1.0, -1.0, -1.0])


class Plant:
    """The sandbox's airframe and flight controller, starting in a hover. `state` is in NED."""

    def __init__(self, position=ZERO, wind_ned=ZERO):
        self._controller, self._airframe = SimpleFlight(armed=True), Airframe(150.0, wind_ned)
        self._controller.enable_api_control(True)
        self.state, self._due_ns = State(0, ZERO, ZERO), 0
        self.fly_ned(Goal(ZERO), 6.0)
        self.state = self.state._replace(position=tuple(HALF_TURN * position))

    def set_wind(self, wind_ned):
        self._airframe.wind_ned = wind_ned

    def fly_ned(self, goal, seconds):
        """Gives the state after each physics step."""
        self._due_ns, states = self._due_ns + seconds * 1e9, []
        while (state := self.state).stamp_ns < self._due_ns:
            self._controller.set_goal(goal)
            axes = axes_of(state.angles)
            controls = self._controller.controls(state, axes)
            self.state = self._airframe.step(state, axes, state.stamp_ns + STEP_NS, controls)
            states.append(self.state)
        return states

    def fly(self, setpoint, seconds):
        velocity, yaw, yaw_is_rate = setpoint
        self.fly_ned(Goal(tuple((HALF_TURN * velocity).tolist()), -yaw, yaw_is_rate), seconds)

    @property
    def motion(self):
        state = self.state
        attitude = Rotation.from_euler("xyz", HALF_TURN * state.angles)
        pose = Pose(tuple(HALF_TURN * state.position), tuple(attitude.as_quat()))
        turning = attitude.apply(HALF_TURN * state.body_rates)
        return Motion(pose, tuple(HALF_TURN * state.velocity), tuple(turning))
