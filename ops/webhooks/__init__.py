"""Calls the URL that a queue names when the gate raises an alarm."""
