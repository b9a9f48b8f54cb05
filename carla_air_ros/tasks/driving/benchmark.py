"""Scores a driver on the benchmark of the CARLA paper (CoRL 2017). Run it again to resume."""

import argparse
import sys
from pathlib import Path

from rich.console import Console

from carla_air_ros.tasks.driving import episodes, learned_drivers, plot, results
from carla_air_ros.tasks.driving.drivers import (
    ExternalDriver,
    LearnedDriver,
    OwnDriver,
    ScoredDriver,
    is_commanded_by_others,
)
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle, sandbox_config
from carla_air_ros.tasks.driving.episodes import ALL_WEATHERS, DYNAMIC, TASKS, WEATHERS, Episode
from carla_air_ros.tasks.driving.results import Conditions, Outcome
from carla_air_ros.tasks.driving.scorer import Scorer
from carla_air_ros.tasks.driving.tables import tables
from carla_air_ros.tasks.driving.traffic import MOST_CARS, MOST_WALKERS, Traffic, check_room, remove_leftovers
from carla_air_ros.tools.command_line import (
    SEED,
    Parser,
    open_simulation,
    until_interrupted,
    whole_number,
)
from carla_air_ros.tools.verb import user_path

VERB = "driving_benchmark"


def _line(outcome: Outcome) -> str:
    faults = "".join(f", {count} {kind}" for kind, count in outcome.infractions.items() if count)
    return (
        f"{outcome.task} {outcome.number}, {outcome.weather}, {outcome.route.length_m:.0f} m: "
        f"{'success' if outcome.success else 'FAILURE'} after {outcome.time_s:.1f} s "
        f"of {outcome.time_budget_s:.1f}{faults}"
    )


def _driver(ego: EgoVehicle, options: argparse.Namespace) -> ScoredDriver:
    if options.driver in learned_drivers.KINDS:
        return LearnedDriver(ego, options.driver, options.policy)
    return OwnDriver(ego) if options.driver == "own" else ExternalDriver(ego, options.wait_for_command)


def _run(
    ego: EgoVehicle, options: argparse.Namespace, file: results.ResultsFile, kept: results.Results
) -> None:
    sets = list(WEATHERS) if options.weathers == "both" else [options.weathers]
    wanted = episodes.schedule(options.task or TASKS, options.episodes, sets, options.every_weather)
    done: set[Episode] = {outcome.episode for outcome in kept.episodes}
    missing = [episode for episode in wanted if episode not in done]
    if done:
        print(f"resuming: {file.path} holds {len(done)} episodes, and {len(missing)} are left", flush=True)
    if not missing:
        return
    print(f"{options.driver} driver on {ego.network.name}; episodes to drive: {len(missing)}", flush=True)
    # All at once, so that a map without such routes is refused at the start.
    routes = {
        key: episodes.route_of(ego.network, key[0], options.seed, key[1]) for key in {e[:2] for e in missing}
    }
    if missing[-1].task == DYNAMIC:
        check_room(ego.network, routes[missing[-1][:2]], options.cars, options.walkers)
    remove_leftovers(ego)
    if (others := len(ego.observe(0).bodies.ids) - 1) > 0:
        print(
            f"{VERB}: the world has {others} other vehicles or walkers. They stay in every task, "
            "and a seed may not repeat its result.",
            file=sys.stderr,
        )
    if options.driver != "external" and is_commanded_by_others(ego):
        print(
            f"{VERB}: another node publishes commands to {ego.name}, but this run scores the driver "
            f"'{options.driver}'. To score that node, pass --driver external.",
            file=sys.stderr,
        )
    scorer, traffic = Scorer(ego), None
    driver = _driver(ego, options)
    for count, episode in enumerate(missing, len(wanted) - len(missing) + 1):
        if episode.task == DYNAMIC and traffic is None:  # it is the last task
            traffic = Traffic(ego, options.cars, options.walkers, options.seed)
        kept.episodes.append(scorer.run(episode, routes[episode[:2]], driver, traffic))
        file.save(kept)
        print(f"[{count}/{len(wanted)}] {_line(kept.episodes[-1])}", flush=True)


def _benchmark(options: argparse.Namespace) -> int:
    output: Path = options.output
    asked = {name: getattr(options, name) for name in ("seed", "driver", "cars", "walkers")}
    asked["wait_for_command"] = bool(options.wait_for_command)
    is_learned = options.driver in learned_drivers.KINDS
    if is_learned and (policy := learned_drivers.checked_policy(options.driver, options.policy)):
        asked["policy_sha256"] = policy.sha256
    with results.opened(output) as file:
        file.require(**asked)
        picture = output.with_name(f"{output.name.removesuffix('.json')}.png")
        plot.check_free(picture)
        with open_simulation(VERB, options, sandbox_config(options.seed)) as simulation:
            ego = EgoVehicle(simulation, options.car, is_stepped=True)
            world = {"map": ego.network.name, "map_sha256": ego.network.checksum, "vehicle": ego.model}
            kept = file.resume(Conditions.model_validate({**asked, **world, "step_s": simulation.step_s}))
            _run(ego, options, file, kept)
        print()
        Console(markup=False).print(*tables(kept))
        plot.save(kept, ego.network, picture)
    print(f"results in {output}, routes in {picture}")
    return 0


def main(arguments: list[str]) -> int:
    parser = Parser(VERB, __doc__)
    add = parser.add_argument
    add("--task", choices=TASKS, nargs="+", action="extend", metavar="NAME", help=f"{', '.join(TASKS)} (all)")
    add("--episodes", type=whole_number(1, 1000), default=25, metavar="N", help="routes of each task (25)")
    add("--seed", type=SEED, default=0, metavar="N", help="of the routes, the traffic and the sandbox (0)")
    add(
        "--output",
        type=user_path,
        default=Path(f"{VERB}.json"),
        metavar="FILE.json",
        help=f"the results, with the plot beside them as FILE.png ({VERB}.json)",
    )
    add(
        "--weathers",
        choices=(*WEATHERS, "both", ALL_WEATHERS),
        default="training",
        help=f"both drives each route in each set, and {ALL_WEATHERS} joins the two sets (training)",
    )
    add(
        "--every-weather",
        action="store_true",
        help="drive each route in every weather of the set, not in one",
    )
    add(
        "--cars",
        type=whole_number(0, MOST_CARS),
        default=15,
        metavar="N",
        help=f"other cars in {DYNAMIC} (15)",
    )
    add(
        "--walkers",
        type=whole_number(0, MOST_WALKERS),
        default=50,
        metavar="N",
        help=f"walkers in {DYNAMIC} (50)",
    )
    add("--car", metavar="NAME", help="the car to score (the first)")
    add(
        "--driver",
        choices=("own", *learned_drivers.KINDS, "external"),
        default="own",
        help="blind is a baseline without a camera, and external is whichever node drives (own)",
    )
    add("--policy", metavar="FILE.onnx", help="a learned driver's policy, from `train` (the shipped one)")
    add(
        "--wait-for-command",
        type=whole_number(1, 3600),
        metavar="S",
        help="step when the external driver has answered a tick, or after S seconds; not in real time",
    )
    options = parser.parse(arguments)
    if options.wait_for_command and options.driver != "external":
        parser.error("--wait-for-command needs --driver external")
    if options.policy and options.driver not in learned_drivers.WITH_POLICY:
        parser.error(f"--policy needs --driver {' or '.join(learned_drivers.WITH_POLICY)}")
    return until_interrupted(VERB, lambda: _benchmark(options))
