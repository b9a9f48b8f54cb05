"""Collects episodes on Ray workers, each with its own simulator, and goes on if a worker is lost.

Run: scripts/env pip install ray && scripts/env python examples/ray_episodes.py
With RAY_ADDRESS set, it uses that cluster. Start Ray there with `scripts/env ray start`.
"""

import argparse
import os

import gymnasium
import ray

from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.policies import Policy


@ray.remote(num_cpus=1)
class Collector:
    def __init__(self, steps):
        # For a CARLA-Air on each worker's host, add simulator=("localhost", 2000, 41451).
        self.env = gymnasium.make("carla_air_ros.tasks:CarlaAir/FollowCar-v0", max_episode_steps=steps)
        self.policy = Policy("follow-car")

    def episode(self, seed):
        """The worker's process id, and the observation, action and reward of each step."""
        observation, steps, is_over = self.env.reset(seed=seed)[0], [], False
        while not is_over:
            action = self.policy(observation)
            following, reward, terminated, truncated, _ = self.env.step(action)
            steps.append((observation, action, reward))
            observation, is_over = following, terminated or truncated
        return os.getpid(), steps


def collect(workers, seeds):
    """Yield each seed with its result. The seed of a lost worker goes to another worker."""
    running = {}
    while seeds or running:
        while seeds and workers:
            worker, seed = workers.pop(), seeds.pop(0)
            running[worker.episode.remote(seed)] = worker, seed
        if not running:
            raise SystemExit("All workers are lost.")
        (done,), _ = ray.wait(list(running))
        worker, seed = running.pop(done)
        try:
            result = ray.get(done)
        except (ray.exceptions.RayActorError, BridgeError) as error:  # its process, or its simulator
            print(f"A worker is lost, so seed {seed} runs again: {error}", flush=True)
            ray.kill(worker)
            seeds.append(seed)
        else:
            workers.append(worker)
            yield seed, *result


parser = argparse.ArgumentParser()
parser.add_argument("--episodes", type=int, default=6)
parser.add_argument("--steps", type=int, default=400, help="of each episode")
options = parser.parse_args()
ray.init(include_dashboard=False)
count = min(int(ray.available_resources()["CPU"]), options.episodes)
collectors = [Collector.remote(options.steps) for _ in range(count)]
for seed, pid, steps in collect(collectors, list(range(options.episodes))):
    print(f"seed {seed}: {len(steps)} steps earn {sum(s[2] for s in steps):.0f} in process {pid}", flush=True)
