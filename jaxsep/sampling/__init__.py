"""One decoding step, and the two ways to drive it: `sample` and the batch engine."""
