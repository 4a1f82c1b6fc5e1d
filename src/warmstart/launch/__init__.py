"""One run of a command: its workspace, its gate, its process and what it publishes."""
