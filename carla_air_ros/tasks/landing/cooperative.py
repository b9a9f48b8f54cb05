"""The PettingZoo environment in which the truck and the drone both act to land."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from carla_air_ros.tasks.landing.environment import CAMERAS, STATE_KEYS, JointLand

_SEEN = {"drone": (*STATE_KEYS, *CAMERAS), "car": (*STATE_KEYS, "route")}


class CooperativeLanding(ParallelEnv):
    """The task and the options of `Land-v0`, for the agents `drone` and `car`. They share one reward."""

    metadata = {"name": "cooperative_landing_v0", "render_modes": ["rgb_array"]}

    def __init__(self, **options: Any) -> None:
        env = self._env = JointLand(**options)
        self.metadata, self.render_mode = {**self.metadata, **env.metadata}, env.render_mode
        self.possible_agents = list(_SEEN)
        self.agents: list[str] = []
        assert isinstance(env.observation_space, spaces.Dict) and isinstance(env.action_space, spaces.Dict)
        by_agent = self._by_agent(env.observation_space.spaces)
        self.observation_spaces = {agent: spaces.Dict(parts) for agent, parts in by_agent.items()}
        self.action_spaces = dict(env.action_space.spaces)

    @staticmethod
    def _by_agent(parts: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {agent: {key: parts[key] for key in keys if key in parts} for agent, keys in _SEEN.items()}

    @property
    def domain_id(self) -> int | None:
        return self._env.domain_id

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observation, info = self._env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent(observation), {agent: dict(info) for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not (agents := self.agents):
            raise ResetNeeded("no episode is running: call reset()")
        observation, reward, terminated, truncated, info = self._env.step(actions)
        self.agents = [] if terminated or truncated else agents
        rewards, ends, cuts = (dict.fromkeys(agents, value) for value in (reward, terminated, truncated))
        return self._by_agent(observation), rewards, ends, cuts, {agent: dict(info) for agent in agents}

    def render(self) -> np.ndarray | None:
        return self._env.render()

    def close(self) -> None:
        self.agents = []
        self._env.close()
