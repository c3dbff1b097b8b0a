"""Benchmarks. Each runs pipekit and its peers in turns, and checks that they agree."""
