"""Reading the audit trail: telling, exporting, verifying, replaying and backtesting it. Nothing here writes to Kafka."""
