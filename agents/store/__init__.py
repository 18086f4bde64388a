"""The core's state store: open cases, limits and remembered ids, and the changelog that makes them durable."""
