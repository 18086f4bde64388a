"""Work on open cases that the console and the `queue` commands share."""
