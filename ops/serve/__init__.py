"""An HTTP way in, for agents that have no Kafka client."""
