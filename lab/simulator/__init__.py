"""A fleet that a seed replays exactly. docs/design.md says what is real in it, and what is not."""
