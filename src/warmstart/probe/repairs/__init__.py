"""Mends for faults that show when a framework shares its cache."""
