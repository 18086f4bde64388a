"""Benchmarks. `python -m bench` runs them all beside their baselines."""
