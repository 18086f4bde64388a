"""Takes reviews to the critic and opinions back: through Kafka, or directly within one process."""
