"""Snapshots: a workspace's caches as one immutable, self-verifying file. See docs/design.md."""
