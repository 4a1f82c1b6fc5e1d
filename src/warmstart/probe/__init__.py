"""Runs inside the command, in every Python process that it starts.

It uses only the standard library of Python 3.9, imports no framework and does no store I/O.
`boot/sitecustomize.py` loads it as `_warmstart_probe`, so imports within it are relative.
"""

# A factor of every key. Raise it when a change here alters what compilers write or look up.
VERSION = "1"
