"""One seeded run of any size, in which every part of a deployment works and fails. Start at `run.py`."""
