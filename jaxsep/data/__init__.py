"""Questions and prompts."""
