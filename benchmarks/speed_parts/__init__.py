"""The parts of `speed.py`. Each has a function `run(options)`, which prints the part's tables.

`options` has `seconds` for one run, `rounds` of which the median counts, and `brief` for the shortest run
that shows that the part works.
"""
