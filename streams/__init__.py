"""All that touches Kafka: topics, the gate's loop, the Faust critic and clients."""
