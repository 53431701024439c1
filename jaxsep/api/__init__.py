"""`jaxsep.label`, `train` and `evaluate`, which the commands call too."""
