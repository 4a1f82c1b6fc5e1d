"""The key: a hash of named factors, computed without importing any framework."""
