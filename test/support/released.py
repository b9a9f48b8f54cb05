"""What earlier releases offered and stored. Each folder of test/data/released is one release."""

from pathlib import Path

import pytest

RELEASES = sorted(path for path in (Path(__file__).parents[1] / "data/released").iterdir() if path.is_dir())


def each_released(file_name):
    """Run a test once for each release that has a file of this name, given as the argument `path`."""
    paths = [release / file_name for release in RELEASES if (release / file_name).exists()]
    assert paths, f"no release has a {file_name}"  # pytest would skip a test without cases
    return pytest.mark.parametrize("path", paths, ids=[path.parent.name for path in paths])
