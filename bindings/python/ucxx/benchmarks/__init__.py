"""Benchmarks, to run with `python -m`."""
