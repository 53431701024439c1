"""Table C.1: how often the model is right on each task."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("accuracy", __doc__)
