"""Dialogue: a memory of what the model has said, and scores that take it into account."""
