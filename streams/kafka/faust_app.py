"""A Faust app whose Kafka clients have our corrections. Only the critic imports it."""

import logging
from typing import Any

import faust
from faust.transport.drivers import aiokafka as driver

from secondpass.streams.kafka.connections import Connections
from secondpass.streams.kafka.patches import PatchedProducer, client_of

_FAUSTS_LOG = logging.getLogger("faust")
"""Faust names a service's logger after its module, which would put its chatter among our own lines."""


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = _FAUSTS_LOG

    def _create_consumer(self, loop: Any) -> Any:
        consumer = super()._create_consumer(loop)
        Connections.adopt(client_of(consumer))
        return consumer


class _Consumer(driver.Consumer):
    logger = _FAUSTS_LOG

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Producer(driver.Producer):
    logger = _FAUSTS_LOG
    _producer_type = PatchedProducer


class _Transport(driver.Transport):
    Consumer, Producer = _Consumer, _Producer


class FaustApp(faust.App):
    logger = _FAUSTS_LOG

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _new_producer_transport(self) -> _Transport:
        return _Transport(self.conf.broker_producer, self)

    def _create_directories(self) -> None:
        """Faust makes a folder for tables in the working directory, which may be read-only. We have no tables."""
