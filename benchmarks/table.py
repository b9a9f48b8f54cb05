"""Prints the benchmarks' tables as Markdown."""


def show(*cells, heading=False):
    texts = [
        f"{cell:.{2 if abs(cell) < 3 else 1}f}" if isinstance(cell, float) else str(cell) for cell in cells
    ]
    print("\n" * heading + f"| {' | '.join(texts)} |" + f"\n{'|---' * len(cells)}|" * heading, flush=True)
