"""Reads the audit trail, to tell, export, verify, replay and backtest it. Nothing here writes to Kafka."""
