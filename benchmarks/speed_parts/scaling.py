"""How the CPU time grows with the load."""

import loads
import measure
from table import show

SCALES = {
    "cameras at 720p": ((1, 2, 4, 8, 16), loads.cameras),
    "moving cars": ((10, 50, 200, 500), lambda count: loads.default_rig(cars=count)),
    "drones": ((1, 2, 5, 10), loads.drones),
    "times the lidar's points": ((1, 3, 10), loads.lidar),
}


def run(options):
    """Gives the amounts of each load, and the CPU time for each amount."""
    curves, first = {}, slice(1 if options.brief else None)
    show("load", "amounts", "CPU ms per tick", "ticks/s", "most lost", heading=True)
    for name, (amounts, load_of) in list(SCALES.items())[first]:
        results = [measure.run(load_of(amount), options.seconds) for amount in amounts[first]]
        curves[name] = amounts[first], [result.cpu_ms for result in results]
        costs, rates = (f"{r.cpu_ms:.1f}" for r in results), (f"{r.ticks_per_s:.0f}" for r in results)
        columns = (", ".join(map(str, column)) for column in (amounts[first], costs, rates))
        show(name, *columns, f"{max(r.lost for r in results):.0%}")
    return curves
