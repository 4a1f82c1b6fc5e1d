"""One run. Read `step.py` first."""
