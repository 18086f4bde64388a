"""The whole system in one process, and a story to tell on it."""
