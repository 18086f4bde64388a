"""What operators see of a running worker: metrics, spans and health."""
