"""The command's processes and their signals, on the standard library alone."""
