import asyncio
import random
import socket

from aiokafka.partitioner import murmur2

from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.topics import partition_of


def test_a_client_made_from_an_address_does_not_ignore_the_tls_variable(monkeypatch):
    monkeypatch.setenv("SECONDPASS_TLS", "true")
    assert Cluster("127.0.0.1:9093").security.protocol == "SSL"


def test_a_subject_goes_where_aiokafkas_producer_would_send_it():
    letters = random.Random(1).choices
    for length in range(300):
        subject = "".join(letters("az09-\x00\xe9\u4e2d\U0001f600", k=length))
        assert partition_of(subject, 2**31) == murmur2(subject.encode()) & 0x7FFFFFFF


async def test_a_broker_that_hangs_does_not_hold_up_a_new_client(broker, monkeypatch):
    monkeypatch.setattr(random, "shuffle", lambda hosts: None)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        consumer = Cluster(f"127.0.0.1:{silent.getsockname()[1]},{broker}").consumer(request_timeout_ms=600_000)
        async with asyncio.timeout(60), running(consumer):
            silent.setblocking(False)
            silent.accept()[0].close()  # It was tried first.
