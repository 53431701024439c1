"""Figures C.12 and C.13: the best, even and soft splits, and the best split's objective."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("splits", __doc__)
