"""Linear probes on activations."""
