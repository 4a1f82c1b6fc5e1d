"""Moves snapshots between the store and a workspace."""
