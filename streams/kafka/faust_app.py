"""A Faust app whose Kafka clients have our corrections. Only the critic imports it."""

from typing import Any

import faust
from faust.transport.drivers import aiokafka as driver

from secondpass.streams.kafka.connections import Connections
from secondpass.streams.kafka.patches import PatchedProducer, client_of


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_consumer(self, loop: Any) -> Any:
        consumer = super()._create_consumer(loop)
        Connections.adopt(client_of(consumer))
        return consumer


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Producer(driver.Producer):
    _producer_type = PatchedProducer


class _Transport(driver.Transport):
    Consumer, Producer = _Consumer, _Producer


class FaustApp(faust.App):
    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _new_producer_transport(self) -> _Transport:
        return _Transport(self.conf.broker_producer, self)

    def _create_directories(self) -> None:
        """Faust makes a folder for tables in the working directory, which may be read-only. We have no tables."""
