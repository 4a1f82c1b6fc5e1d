"""One run. Read `state.py` first."""
