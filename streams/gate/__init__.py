"""Runs the decision core on Kafka, one transaction a batch. Start reading at `partition_loop.py`."""
