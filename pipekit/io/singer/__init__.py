"""The Singer protocol: as a tap, a target, a transform and a runner."""
