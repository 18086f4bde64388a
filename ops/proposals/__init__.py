"""Takes a file of proposals to a gate: one in this process, or one on Kafka."""
