"""A Gymnasium environment of your own: a car must stop at a line that is 8 to 20 m ahead.

Run: scripts/env python examples/own_environment.py
"""

import gymnasium
import numpy as np

from carla_air_ros import frames
from carla_air_ros.tasks.environments import Evaluation, SimulationEnv


class StopAtLine(SimulationEnv):
    has_drone = False
    speedometer = {"type": "sensor.pseudo.speedometer", "id": "speedometer"}
    rig = {"objects": [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "sensors": [speedometer]}]}

    def __init__(self, **options):
        super().__init__(**options)
        self.observation_space = gymnasium.spaces.Box(-100.0, 100.0, (2,))  # metres left, and the speed
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))  # from full brake to full throttle

    def set_up(self):  # this and the next methods run in a worker process, where `self.sim` is the client
        self.car = self.sim.car()

    def start(self, options):
        self.origin, self.line_m = self.car.pose, options.get("line_m") or self.np_random.uniform(8, 20)

    def act(self, action):
        self.car.set_pedals(throttle=max(action[0], 0), brake=max(-action[0], 0))

    def observe(self):
        left_m = self.line_m - frames.relative(self.origin, self.car.pose).position[0]
        return np.array([left_m, self.car.read("speedometer")], np.float32)

    def evaluate(self):
        left_m, speed_m_s = self.observe().tolist()
        has_stopped = abs(left_m) < 0.5 and abs(speed_m_s) < 0.1
        reward = -0.01 * abs(left_m) + 10 * has_stopped - 10 * (left_m < -2)
        return Evaluation(reward, terminated=has_stopped or left_m < -2, info={"is_success": has_stopped})


gymnasium.register("StopAtLine-v0", StopAtLine, max_episode_steps=200, nondeterministic=True)

if __name__ == "__main__":
    envs = gymnasium.make_vec("StopAtLine-v0", 2, vectorization_mode="async", frame_skip=2)  # two sandboxes
    observations, stops = envs.reset(seed=0)[0], np.zeros(2, int)
    for _ in range(120):
        left_m, speed_m_s = observations.T
        observations, _, _, _, info = envs.step((np.minimum(left_m, 4) - speed_m_s)[:, None])
        stops += info.get("is_success", 0)
    envs.close()
    print(f"The two cars have stopped at a line {stops[0]} and {stops[1]} times.")
