"""Machine-readable descriptions of the public messages."""
