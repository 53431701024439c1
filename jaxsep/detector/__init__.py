"""The detector: a risk for each answer, from one generation."""
