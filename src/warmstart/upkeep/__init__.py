"""Looking into a store, and looking after it: what the commands that run nothing do."""
