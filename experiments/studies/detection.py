"""Table 1 and figures 1, 4 and C.8 to C.10: probes and baselines, in and out of distribution."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("detection", __doc__)
