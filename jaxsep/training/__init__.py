"""From a labelled run to its probes, its detector and their evaluation."""
