"""The routes of each task on the map, with what failed and where the infractions were."""

import os
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.driving.episodes import TASKS
from carla_air_ros.tasks.driving.results import Results
from carla_air_ros.tools.lanes.network import LaneNetwork

_MAKER = "carla_air_ros driving_benchmark"
_STYLES: dict[str, dict] = {
    "driven, success": {"color": "C0", "lw": 1.0},
    "driven, failure": {"color": "C3", "lw": 1.4},
    "its route": {"color": "C3", "lw": 0.8, "ls": ":"},
    "start": {"color": "C2", "marker": "o", "ms": 3, "ls": ""},
    "goal": {"color": "k", "marker": "s", "ms": 2.5, "ls": ""},
    "infraction": {"color": "C1", "marker": "X", "ms": 7, "ls": ""},
}


def check_free(path: Path) -> None:
    """Refuse a path that exists, unless it is an earlier plot of ours."""
    if os.path.lexists(path):
        try:
            with path.open("rb") as file:
                if _MAKER.encode() in file.read(1024):
                    return
        except OSError:
            pass
        raise ConfigError(f"the plot would replace {path}, which is something else; choose another --output")


def save(results: Results, network: LaneNetwork, path: Path) -> None:
    tasks = [task for task in TASKS if any(outcome.task == task for outcome in results.episodes)]
    figure = Figure(
        figsize=(max(7.5, 3.2 * len(tasks)), 3.7 if len(tasks) > 1 else 6.5), layout="constrained"
    )
    figure.suptitle(f"{network.name}, seed {results.conditions.seed}; metres in map", parse_math=False)
    for task, pane in zip(tasks, figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], strict=True):
        lanes = [lane.points[:, :2] for lane in network.lanes if not lane.is_pavement]
        pane.add_collection(LineCollection(lanes, colors="0.87", linewidths=3, zorder=0))
        outcomes = [outcome for outcome in results.episodes if outcome.task == task]
        for outcome in outcomes:
            pane.plot(
                *np.transpose(outcome.track),
                **_STYLES[f"driven, {'success' if outcome.success else 'failure'}"],
            )
            if not outcome.success:
                pane.plot(*np.transpose(outcome.route.points), **_STYLES["its route"])
        for style, places in (
            ("start", [outcome.route.points[0] for outcome in outcomes]),
            ("goal", [outcome.route.points[-1] for outcome in outcomes]),
            ("infraction", [event.place for outcome in outcomes for event in outcome.events]),
        ):
            pane.plot(*np.reshape(places, (-1, 2)).T, **_STYLES[style])
        pane.set(title=f"{task}: {sum(o.success for o in outcomes)} of {len(outcomes)}", aspect="equal")
    handles = [Line2D([], [], label=label, **style) for label, style in _STYLES.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
    try:
        figure.savefig(path, format="png", dpi=90, metadata={"Software": _MAKER})
    except OSError as error:
        raise BridgeError(f"cannot write {path}: {error.strerror}") from None
