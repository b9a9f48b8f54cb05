"""Draws a training's figures over its steps."""

import io

from matplotlib.figure import Figure


def curve_png(title: str, progress: list[dict[str, float]]) -> bytes:
    """One plot for each figure of the log."""
    names = list(dict.fromkeys(name for row in progress for name in row if name not in ("step", "minutes")))
    figure = Figure(figsize=(3.4 * max(len(names), 1), 2.8), layout="constrained")
    figure.suptitle(title)
    for number, name in enumerate(names, 1):
        rows, axes = [row for row in progress if name in row], figure.add_subplot(1, len(names), number)
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], marker="." * (len(rows) < 30))
        axes.set(xlabel="step", ylabel=name.replace("_", " "))
        axes.ticklabel_format(axis="x", scilimits=(0, 4))
        axes.grid(alpha=0.3)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()
