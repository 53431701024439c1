"""Table D.1: the band of layers for each probe."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("bands", __doc__)
