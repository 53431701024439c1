"""Figure C.11: hidden states, the residual stream and the MLP. The run must hold several taps."""

from experiments.studies.launcher import launch_study

if __name__ == "__main__":
    launch_study("taps", __doc__)
