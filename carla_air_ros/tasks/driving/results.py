"""The results file. It is replaced whole after each episode, so an interrupted run leaves a sound one."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.driving.episodes import TASKS, WEATHERS, Episode
from carla_air_ros.tasks.driving.infractions import KINDS

VERSION = 1
MOST_BYTES = 200_000_000
_REMEDY = "It is left as it is; choose another --output."
Place = tuple[float, float]


def _one_of(*names: str) -> pydantic.AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"it is none of {', '.join(names)}")
        return name

    return pydantic.AfterValidator(check)


class _Record(pydantic.BaseModel):
    """A part of the results file."""

    model_config = pydantic.ConfigDict(extra="allow", allow_inf_nan=False)  # a user's notes are kept


class Event(_Record):
    """One infraction: its kind, time and place."""

    kind: Annotated[str, _one_of(*KINDS)]
    time_s: NonNegativeFloat
    place: Place


class RouteRecord(_Record):
    """An episode's planned route."""

    length_m: NonNegativeFloat
    commands: list[str]
    points: list[Place] = Field(min_length=2)


class Outcome(_Record):
    """The result of one episode."""

    task: Annotated[str, _one_of(*TASKS)]
    number: NonNegativeInt
    weather: Annotated[str, _one_of(*(name for names in WEATHERS.values() for name in names))]
    success: bool
    time_s: NonNegativeFloat
    time_budget_s: NonNegativeFloat
    distance_m: NonNegativeFloat
    infractions: dict[Annotated[str, _one_of(*KINDS)], NonNegativeInt] = Field(min_length=len(KINDS))
    events: list[Event]
    route: RouteRecord
    track: list[Place] = Field(min_length=1)

    @property
    def episode(self) -> Episode:
        return Episode(self.task, self.number, self.weather)


class Conditions(_Record):
    """What all episodes of a file have in common."""

    seed: int
    driver: str
    wait_for_command: bool = False
    cars: int
    walkers: int
    map: str
    map_sha256: str
    vehicle: str
    step_s: float


class Results(_Record):
    """The whole content of a results file."""

    version: int
    conditions: Conditions
    episodes: list[Outcome]


def read(path: Path) -> Results | None:
    """The results in a file, or None if the file is absent or empty."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is over the limit of {MOST_BYTES // 10**6} MB")
        if not data:
            return None
        content = json.loads(data)
        if isinstance(content, dict) and str(content.get("version", VERSION)) not in (
            f"{VERSION}",
            f"{VERSION}.0",
        ):
            raise ValueError(f"its version is {content['version']}, and this program knows only {VERSION}")
        results = Results.model_validate(content)
        if len({outcome.episode for outcome in results.episodes}) < len(results.episodes):
            raise ValueError("it holds an episode twice")
        return results
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'the whole'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise ConfigError(f"{path} is damaged, or no results file: {cause}. {_REMEDY}")


class ResultsFile:
    """A results file that a run resumes and extends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = read(path)

    def require(self, **conditions: Any) -> None:
        """Refuse to mix episodes of different conditions."""
        if self.results is None:
            return
        for name, value in conditions.items():
            if (found := getattr(self.results.conditions, name, None)) != value:
                raise ConfigError(f"{self.path} holds a run with {name} {found}, and not {value}. {_REMEDY}")

    def resume(self, conditions: Conditions) -> Results:
        self.require(**conditions.model_dump())
        self.results = self.results or Results(version=VERSION, conditions=conditions, episodes=[])
        return self.results

    def save(self, results: Results) -> None:
        """Replace the file, with one episode per line."""
        content = results.model_dump()
        lines = ",\n".join(json.dumps(outcome) for outcome in content.pop("episodes"))
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            with draft.open("w") as file:
                file.write(f'{json.dumps(content)[:-1]}, "episodes": [\n{lines}\n]}}\n')
                file.flush()
                os.fsync(file.fileno())
            if self.path.exists():
                shutil.copymode(self.path, draft)
            draft.replace(self.path)
        except OSError as error:
            raise BridgeError(f"cannot write {self.path}: {error.strerror}") from None
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ResultsFile]:
    """Lock the file for one run, since each of two runs would drop the other's episodes."""
    path = Path(os.path.realpath(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise ConfigError(f"{path} is not a file")
    lock_path = path.with_name(f".{path.name}.lock")
    with contextlib.ExitStack() as undo:
        try:
            fcntl.flock(undo.enter_context(lock_path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another run is writing {path}") from None
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        undo.callback(lock_path.unlink, missing_ok=True)
        yield ResultsFile(path)
