"""Made-up recordings, and the verb `export` in the test's own process."""

import signal

import pytest

from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.tools.export.main import main
from support import made_up_recording


@pytest.fixture(scope="session")
def episodes(tmp_path_factory):
    """A folder as the cooperative preset leaves it, with one episode of JPEG images and one of raw ones."""
    folder = tmp_path_factory.mktemp("episodes")
    made_up_recording.write(folder / "episode_0000.h5")
    made_up_recording.write(folder / "episode_0001.h5", ticks=2, image_format="raw")
    (folder / "unfinished.hdf5").write_text("cut off")
    (folder / "manifest.json").write_text("{}")
    return folder


@pytest.fixture
def export(tmp_path):
    """Run the verb, and return its folder."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def run(source, format_name, *flags, output=tmp_path / "out"):
        sources = source if isinstance(source, list) else [source]
        assert main([*map(str, sources), "--format", format_name, "--output", str(output), *flags]) == 0
        return output

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
