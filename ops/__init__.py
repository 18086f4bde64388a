"""What people use: the CLI, the console, evaluation, reports and a local broker."""
