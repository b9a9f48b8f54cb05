"""What the three formats have in common."""

import abc
import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from carla_air_ros.tools.export.episode import Episode
from carla_air_ros.tools.export.folder import Draft
from carla_air_ros.tools.export.sheet import MOST_TILES, Tile


class Writer(abc.ABC):
    """Writes episodes in one format, and reads a few samples back for the contact sheet."""

    ENTRIES: tuple[str, ...]  # of the output folder

    def __init__(self, draft: Draft, options: argparse.Namespace) -> None:
        self.draft, self.options = draft, options
        self.counts: Counter[str] = Counter()
        self._examples: dict[tuple[str, ...], tuple[int, Any]] = {}

    def offer_example(self, view: tuple[str, ...], labels: int, example: Any) -> None:
        """For each of the first views, the sheet shows the sample with the most labels."""
        known = self._examples.get(view)
        if labels > known[0] if known else len(self._examples) < MOST_TILES:
            self._examples[view] = labels, example

    @property
    def examples(self) -> list[Any]:
        return [example for _, example in self._examples.values()]

    @abc.abstractmethod
    def add(self, episode: Episode) -> bool:
        """Write an episode. Return False if the format can use none of its sensors."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Write what comes after the last episode."""

    @abc.abstractmethod
    def tiles(self) -> Iterator[Tile]:
        """Draw the examples, from the finished files alone."""
