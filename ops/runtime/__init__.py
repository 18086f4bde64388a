"""Long-running processes: logs, signals, and a worker with its endpoints."""
