"""The scores that need no training: their table, and what they are computed from."""
