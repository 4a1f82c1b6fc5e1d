"""What makes a start quicker. Without any of it, a command only takes longer."""
