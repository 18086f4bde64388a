import random

from aiokafka.partitioner import murmur2

from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.topics import partition_of


def test_a_client_made_from_an_address_does_not_ignore_the_tls_variable(monkeypatch):
    monkeypatch.setenv("SECONDPASS_TLS", "true")
    assert Cluster("127.0.0.1:9093").security.protocol == "SSL"


def test_a_subject_goes_where_aiokafkas_producer_would_send_it():
    letters = random.Random(1).choices
    for length in range(300):
        subject = "".join(letters("az09-\x00\xe9\u4e2d\U0001f600", k=length))
        assert partition_of(subject, 2**31) == murmur2(subject.encode()) & 0x7FFFFFFF
