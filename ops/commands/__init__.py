"""One module for each command. Heavy imports go inside the command, so that `--help` starts fast."""
