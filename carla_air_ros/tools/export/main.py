"""Write recordings as a dataset in the format of COCO, nuScenes or OPV2V."""

import argparse
import contextlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.labels.schema import Category
from carla_air_ros.tools.export.coco import CocoWriter
from carla_air_ros.tools.export.episode import Episode, reading
from carla_air_ros.tools.export.folder import Draft, drafted
from carla_air_ros.tools.export.inputs import SPLITS, VAL, Input, find_inputs
from carla_air_ros.tools.export.nuscenes import NuScenesWriter
from carla_air_ros.tools.export.nuscenes_tables import CATEGORIES
from carla_air_ros.tools.export.opv2v import Opv2vWriter
from carla_air_ros.tools.export.sheet import sheet_png
from carla_air_ros.tools.export.writer import Writer
from carla_air_ros.tools.record import Dataset
from carla_air_ros.tools.verb import until_interrupted, user_path, whole_number

WRITERS: dict[str, type[Writer]] = {"coco": CocoWriter, "nuscenes": NuScenesWriter, "opv2v": Opv2vWriter}
SHEET, SUMMARY = "contact_sheet.png", "export.json"
_FORMATS_OF_FLAG = {
    "min_pixels": ["coco"],
    "min_visible_share": ["coco"],
    "drone_category": ["nuscenes"],
    "level_lidars": ["nuscenes", "opv2v"],
}


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 to 1")


def _pattern(text: str) -> re.Pattern:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not a regular expression: {error.msg}") from None


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return user_path(text)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m carla_air_ros export", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=_path, metavar="FILE", help="a recording (.h5, .mcap), or a folder of them")
    add("--format", required=True, choices=WRITERS)
    add("--output", required=True, type=_path, metavar="FOLDER", help="a new or empty folder")
    add("--overwrite", action="store_true", help="replace an earlier export in the folder, and nothing else")
    add("--val-share", type=_share, default=0.2, metavar="S", help="of the episodes, for validation (0.2)")
    add("--sensors", type=_pattern, metavar="REGEX", help="only those whose <vehicle>/<id> matches")
    add("--level-lidars", action="store_true", help="turn each cloud so that z is up (nuscenes, opv2v)")
    add = parser.add_argument_group("coco: objects below these limits become regions to ignore").add_argument
    add("--min-pixels", type=whole_number(0, 10**8), default=0, metavar="N", help="visible pixels (0)")
    add("--min-visible-share", type=_share, default=0.0, metavar="S", help="the share that is not hidden (0)")
    add = parser.add_argument_group("nuscenes").add_argument
    drones = CATEGORIES[Category.DRONE]
    add("--drone-category", default=drones, metavar="NAME", help=f"{drones}, which the devkit can draw")
    options = parser.parse_args(arguments)
    for flag, names in _FORMATS_OF_FLAG.items():
        if options.format not in names and getattr(options, flag) != parser.get_default(flag):
            parser.error(f"--{flag.replace('_', '-')} needs --format {' or '.join(names)}")
    if not re.fullmatch(r"[\w.]+", options.drone_category, re.ASCII):
        parser.error(f"--drone-category: '{options.drone_category}' is not a name such as vehicle.drone")
    return options


@contextlib.contextmanager
def _as_hdf5(source: Input, draft: Draft) -> Iterator[Path]:
    if not source.is_bag:
        yield source.path
        return
    from carla_air_ros.tools.record.bag_to_hdf5 import convert  # only a bag needs ROS

    try:
        convert(source.path, path := draft.scratch / f"{source.name}.h5")
    except ValueError as error:
        raise ConfigError(str(error)) from None
    yield path
    path.unlink()


class _Notes:
    """What each episode lacks. A note that holds for many episodes is printed once."""

    def __init__(self) -> None:
        self._printed: set[str] = set()
        self.of_episode: list[str] = []

    def add(self, text: str) -> None:
        if text not in self.of_episode:
            self.of_episode.append(text)
        if text not in self._printed:
            self._printed.add(text)
            erase = "\r\033[K" if sys.stderr.isatty() else ""  # the line of progress
            print(f"{erase}export: {text}", file=sys.stderr)


def _write(inputs: list[Input], draft: Draft, options: argparse.Namespace) -> dict:
    writer, notes, episodes = WRITERS[options.format](draft, options), _Notes(), []
    for number, source in enumerate(inputs, 1):
        print(f"episode {number} of {len(inputs)}: {source.path}", file=sys.stderr)
        with _as_hdf5(source, draft) as path:
            notes.of_episode = []
            episode = Episode(source, path, options, notes.add, lambda: draft.size_bytes)
            split = source.split if writer.add(episode) else None
        episodes.append(
            {"file": source.path.name, "name": source.name, "split": split, "notes": notes.of_episode}
        )
    if not any(episode["split"] for episode in episodes):
        hint = " among the sensors that --sensors matches" if options.sensors else ""
        raise ConfigError(f"there is nothing to export{hint}")
    writer.finish()
    draft.write(SHEET, sheet_png(writer.tiles()))
    chosen = {
        flag: getattr(options, flag) for flag, names in _FORMATS_OF_FLAG.items() if options.format in names
    }
    summary = {"format": options.format, **chosen, "counts": writer.counts, "episodes": episodes}
    draft.write(SUMMARY, json.dumps(summary, indent=1).encode())
    return summary


def _export(options: argparse.Namespace) -> int:
    inputs = find_inputs(options.files, options.val_share)
    for source in inputs:  # so that the last file cannot waste an hour
        if not source.is_bag:
            with reading(source.path):
                Dataset(source.path, ()).close()
    entries = (*WRITERS[options.format].ENTRIES, SHEET, SUMMARY)
    try:
        with drafted(options.output, entries, options.overwrite) as draft:
            summary = _write(inputs, draft, options)
    except OSError as error:
        raise BridgeError(f"{options.output} cannot be written: {error.strerror or error}") from None
    sizes = {split: sum(episode["split"] == split for episode in summary["episodes"]) for split in SPLITS}
    if options.val_share and not sizes[VAL]:
        print("export: the split val is empty, because an episode is never divided", file=sys.stderr)
    counts = ", ".join(f"{name}: {count:,}" for name, count in summary["counts"].items())
    episodes = ", ".join(f"{size} in {split}" for split, size in sizes.items())
    if left_out := len(inputs) - sum(sizes.values()):
        episodes += f", {left_out} left out"
    print(f"wrote {options.output} ({counts}; episodes: {episodes})\nsee {options.output / SHEET}")
    return 0


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    return until_interrupted("export", lambda: _export(options))
