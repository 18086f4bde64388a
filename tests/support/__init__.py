"""What the tests share. Nothing here uses the code under test to read or write Kafka."""
