"""Read-only views of the gate's state, for the console and the commands."""
