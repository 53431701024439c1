"""Figures 2, 3 and C.1 to C.7: predicting semantic entropy and correctness, layer by layer."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("layers", __doc__)
