"""Generation: the language model, its engine, and the pure `sample`."""
