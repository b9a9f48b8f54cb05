"""The paper's two tables, with 95% confidence intervals."""

import math
from collections.abc import Iterator

from rich import box
from rich.table import Table
from scipy.special import gammaincinv, ndtri

from carla_air_ros.tasks.driving.episodes import ALL_WEATHERS, TASKS, WEATHER_SETS, WEATHERS
from carla_air_ros.tasks.driving.infractions import KINDS
from carla_air_ros.tasks.driving.results import Outcome, Results

_TAIL = 0.025


def share_interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's interval for a proportion."""
    z = ndtri(1 - _TAIL)
    middle, half = count + z**2 / 2, z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return max(0.0, (middle - half) / (total + z**2)), (middle + half) / (total + z**2)


def spacing_interval_km(count: int, driven_km: float) -> tuple[float, float]:
    """Garwood's exact interval for the distance between the events of a Poisson process."""
    most_km = driven_km / gammaincinv(count, _TAIL) if count else math.inf
    return driven_km / gammaincinv(count + 1, 1 - _TAIL), most_km


def _share(count: int, total: int) -> str:
    low, high = share_interval(count, total)
    return f"{100 * count / total:.0f} [{100 * low:.0f}, {100 * high:.0f}]"


def _km(distance_km: float) -> str:
    return f"{distance_km:.2f}" if distance_km >= 0.1 else f"{distance_km:.2g}"


def _spacing(outcomes: list[Outcome], kind: str) -> str:
    count, driven_km = sum(o.infractions[kind] for o in outcomes), sum(o.distance_m for o in outcomes) / 1000
    low, high = spacing_interval_km(count, driven_km)
    if not count:
        return f"> {_km(driven_km)}\n[{_km(low)}, inf]"
    return f"{_km(driven_km / count)} (n={count})\n[{_km(low)}, {_km(high)}]"


def _table(title: str, *columns: str) -> Table:
    return Table(
        *columns,
        title=title,
        box=box.SIMPLE_HEAD,
        title_justify="left",
        padding=(0, 1, 0, 0),
        min_width=len(title),
    )


def tables(results: Results) -> Iterator[Table]:
    """Both tables for each set of weathers that was driven in, or for all if they took turns by the route."""
    routes = [{o.episode[:2] for o in results.episodes if o.weather in own} for own in WEATHERS.values()]
    took_turns = all(routes) and not set.intersection(*routes)
    for name in [ALL_WEATHERS] if took_turns else WEATHERS:
        weathers = WEATHER_SETS[name]
        in_set = [outcome for outcome in results.episodes if outcome.weather in weathers]
        by_task = {task: own for task in TASKS if (own := [o for o in in_set if o.task == task])}
        if not by_task:
            continue
        where = f"{name} weathers [95% interval]"
        success = _table(
            f"Success in %, {where}", "task", "episodes", "success", "with no infraction", "mean route"
        )
        for task, outcomes in by_task.items():
            total, reached = len(outcomes), [outcome for outcome in outcomes if outcome.success]
            clean = sum(not any(outcome.infractions.values()) for outcome in reached)
            mean_m = sum(outcome.route.length_m for outcome in outcomes) / total
            success.add_row(
                task, str(total), _share(len(reached), total), _share(clean, total), f"{mean_m:.0f} m"
            )
        yield success
        spacing = _table(f"Kilometres between infractions, {where}", "infraction", *by_task)
        for kind in KINDS:
            spacing.add_row(kind.replace("_", "\n"), *(_spacing(own, kind) for own in by_task.values()))
        yield spacing
