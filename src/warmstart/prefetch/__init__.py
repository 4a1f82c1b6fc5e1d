"""Fetches what a command is about to need, while it imports. Nothing depends on any of it."""
