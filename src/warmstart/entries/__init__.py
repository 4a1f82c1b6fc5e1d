"""Run-time caches: one self-verifying file for each key, with a copy on this host in front."""
