"""Jobs that span nodes."""
