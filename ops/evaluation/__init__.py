"""Grading a policy and its critic: `eval` and `lint`."""
