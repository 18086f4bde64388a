"""Kafka connections and requests. Every patch to aiokafka, and every use of its private parts, is here."""
