"""What a run found: as lines for the terminal, and as Markdown for a bug."""

import datetime
import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from carla_air_ros.tools.probe.verdict import FAIL, PASS, SKIP, Result

FORMAT_VERSION = 1


def line_of(result: Result) -> str:
    line = f"{result.status.upper()}  {result.name}: {result.claim}\n      {result.measured}"
    return f"{line}\n      {result.advice}" if result.advice else line


def _cell(text: str) -> str:
    return re.sub(r"([\\|`*<\[])", r"\\\1", " ".join(text.split()))


def _table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    return [f"| {' | '.join(map(_cell, row))} |" for row in (head, ("---",) * len(head), *rows)]


def _own_facts() -> dict[str, str]:
    try:
        version = importlib.metadata.version("carla_air_ros")
    except importlib.metadata.PackageNotFoundError:
        version = "a checkout"
    return {
        "date": datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        "carla_air_ros": version,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "ROS": os.environ.get("ROS_DISTRO", "none"),
    }


@dataclass
class Report:
    """The results of one run, and the set-up in which they were measured."""

    facts: dict[str, str] = field(default_factory=_own_facts)
    settings_text: str = ""
    results: list[Result] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)  # of the run as a whole

    @property
    def has_failed(self) -> bool:
        return bool(self.troubles) or any(result.status == FAIL for result in self.results)

    @property
    def summary(self) -> str:
        statuses = [result.status for result in self.results]
        return "{} passed, {} failed, {} skipped".format(*map(statuses.count, (PASS, FAIL, SKIP)))

    def markdown(self) -> str:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.settings_text))])
        failures = [f"- **{r.name}**: {_cell(r.advice)}" for r in self.results if r.status == FAIL]
        rows = [(r.status, r.name, r.claim, r.measured) for r in self.results]
        parts = [
            ["# Simulator check", "", f"Report format {FORMAT_VERSION}. {self.summary}."],
            [f"- **{_cell(trouble)}**" for trouble in self.troubles],
            ["## Set-up", "", *_table(("what", "value"), list(self.facts.items()))],
            ["## Results", "", *_table(("result", "probe", "assumption", "measured"), rows)],
            ["## What the failures affect", "", *failures] if failures else [],
            ["## AirSim's settings", "", f"{fence}json", self.settings_text.strip(), fence],
        ]
        return "\n\n".join("\n".join(part) for part in parts if part) + "\n"
