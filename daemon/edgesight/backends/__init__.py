"""The ways to run a model, a file each. `registry.py` finds those that have `BACKENDS` or `discover`.

A worker imports the file that holds its `open_session`, so such a file imports its runtime only there.
"""
