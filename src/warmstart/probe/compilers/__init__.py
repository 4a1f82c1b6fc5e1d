"""For each compiler: its record, and the hooks that see its lookups, compiles and keys."""
