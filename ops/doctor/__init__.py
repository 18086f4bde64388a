"""Checks that a deployment has all that it needs."""
