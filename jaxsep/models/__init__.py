"""The decoder, the entailment model, and how their weights are loaded."""
