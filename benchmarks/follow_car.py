"""Runs `CarlaAir/FollowCar-v0` as a user would: its check, many episodes, and four policies.

`scripts/isolated scripts/env python benchmarks/follow_car.py [PART...]`. It fails if a target is missed.
"""

import argparse
import sys

import gymnasium
import numpy as np
import psutil
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure

from carla_air_ros.tasks.policies import Policy

LEAST_RATIOS = {("follower", "random"): 3, ("trained", "follower"): 0.85}
POLICIES = ("follower", "trained", "random", "hovering")
FIRST_SEED = 100  # `train follow-car` uses none of the seeds from here to 255
SAME_START = (0.01, 0.05, 0.02, 0.25)  # the traffic's pedals outlast a reset by one tick


def follower(observation):
    relative = observation["relative"]
    return (observation["car"][3:6] + 1.5 * relative[:3] + 0.5 * relative[3:]) / (12, 12, 3)


def episode(env, policy, seed, most_steps=sys.maxsize):
    """The observation, reward and info of each step."""
    observation, steps, is_over = env.reset(seed=seed)[0], [], False
    while not is_over and len(steps) < most_steps:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        steps.append((observation, reward, info))
        is_over = terminated or truncated
    return steps


def check(env, _):
    apart = []
    for seed in range(10):
        first = env.reset(seed=seed)[0]
        episode(env, lambda _: env.action_space.sample(), seed + 100, most_steps=30)
        again = env.reset(seed=seed)[0]
        drone, car, traffic = (np.abs(first[key] - again[key]) for key in ("drone", "car", "traffic"))
        pair = np.maximum(drone, car)
        apart.append([pair[:3].max(), pair[3:].max(), traffic[:, :3].max(), traffic[:, 3:].max()])
    worst = np.max(apart, axis=0)
    text = "the car and the drone by {:.3f} m and {:.3f} m/s, the traffic by {:.3f} m and {:.3f} m/s"
    print(f"10 seeds, each twice: the starts differ at most, {text.format(*worst)}")
    check_env(env.unwrapped)
    print("check_env passed")
    return all(worst < SAME_START)


def _footprint():
    children = psutil.Process().children(recursive=True)
    counts = [(c.memory_info().rss / 1e6, c.num_threads(), c.num_fds()) for c in children]
    return {child.pid for child in children}, np.sum(counts, axis=0)


def episodes(env, options):
    policies, steps = (follower, lambda _: env.action_space.sample()), 0
    for number in range(options.episodes):
        made = episode(env, policies[number % 2], number, options.steps)
        assert all(observation in env.observation_space for observation, _, _ in made)
        steps += len(made)
        if number == options.episodes // 10:
            processes, before = _footprint()
        if number % 25 == 24:
            print(f"  {number + 1} of {options.episodes} episodes", flush=True)
    still, after = _footprint()
    growth = "{:+.0f} MB, {:+.0f} threads, {:+.0f} open files".format(*(after - before))
    print(f"{options.episodes} episodes, {steps} steps, no error; after the first tenth: {growth}")
    return still == processes  # none died and was started again


def policies(env, options):
    rivals = {
        "follower": follower,
        "trained": Policy(options.trained),
        "random": lambda _: env.action_space.sample(),
        "hovering": lambda _: (0, 0, 0),
    }
    runs, means = {}, {}
    for name in options.policy or POLICIES:
        runs[name] = [episode(env, rivals[name], FIRST_SEED + number) for number in range(options.seeds)]
        returns = [sum(reward for _, reward, _ in steps) for steps in runs[name]]
        lost, collided = (sum(steps[-1][2][key] for steps in runs[name]) for key in ("lost", "collided"))
        means[name] = np.mean(returns)
        print(
            f"{name}: a return of {means[name]:.0f} ({min(returns):.0f} to {max(returns):.0f}) "
            f"over {options.seeds} seeds; lost {lost}, collided {collided}",
            flush=True,
        )
    if options.plot:
        _draw(runs, options.plot)
    return all(means[a] > least * means[b] for (a, b), least in LEAST_RATIOS.items() if {a, b} <= set(means))


def _draw(runs, path):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    track, earned = figure.subplots(1, 2)

    def places(steps, body):
        return np.transpose([observation[body][:2] for observation, _, _ in steps])

    shown = "trained" if "trained" in runs else next(iter(runs))
    longest = max(runs[shown], key=lambda steps: np.ptp(places(steps, "car"), axis=1).prod())
    track.plot(*places(longest, "car"), "0.75", lw=6, label="car")
    track.plot(*places(longest, "drone"), f"C{list(runs).index(shown)}", label=shown)
    track.set(xlabel="x, east (m)", ylabel="y, north (m)", title="One episode")
    track.set_aspect("equal", adjustable="datalim")
    for colour, (name, all_steps) in enumerate(runs.items()):
        for seed, steps in enumerate(all_steps):
            total = np.cumsum([reward for _, reward, _ in steps])
            earned.plot(total, f"C{colour}", lw=1, label=None if seed else name)
    earned.set(xlabel="step", ylabel="reward so far", title="Each seed")
    for pane in (track, earned):
        pane.legend()
        pane.grid(alpha=0.3)
    figure.savefig(path, dpi=90)


def main():
    parts = {part.__name__: part for part in (check, episodes, policies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (all)")
    parser.add_argument("--episodes", type=int, default=357)
    parser.add_argument("--steps", type=int, default=20, help="the most in each of those episodes (20)")
    parser.add_argument("--seeds", type=int, default=5, help="for each policy (5)")
    parser.add_argument(
        "--policy", action="append", choices=POLICIES, help="run this one; may be repeated (all)"
    )
    parser.add_argument("--trained", default="follow-car", metavar="FILE.onnx", help="(the shipped policy)")
    parser.add_argument(
        "--simulator", nargs=3, metavar=("HOST", "CARLA_PORT", "AIRSIM_PORT"), help="(a sandbox)"
    )
    parser.add_argument("--plot", metavar="FILE.png", help="draw the policies")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    simulator = options.simulator and (options.simulator[0], *map(int, options.simulator[1:]))
    with gymnasium.make("carla_air_ros.tasks:CarlaAir/FollowCar-v0", simulator=simulator) as env:
        env.action_space.seed(0)
        missed = [name for name in options.parts or parts if not parts[name](env, options)]
    return f"missed its target: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
