"""Compile once, start warm everywhere.

The `warmstart` command is the public interface. The modules of this package are private.
"""
