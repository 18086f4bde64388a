"""The options that say how to reach Kafka, for `with_options`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from secondpass.streams.cluster import Cluster
else:
    Cluster = Any  # Typer evaluates annotations, and aiokafka is slow to import.

__all__ = ["Cluster", "cluster_options"]


def cluster_options(
    broker: Annotated[
        str, typer.Option(envvar="SECONDPASS_BROKER", help="Kafka's bootstrap servers, as host:port[,host:port].")
    ] = "127.0.0.1:9092",
    prefix: Annotated[
        str, typer.Option(envvar="SECONDPASS_PREFIX", help="What the names of the gate's topics start with.")
    ] = "secondpass",
) -> Cluster:
    from secondpass.streams.cluster import Cluster
    from secondpass.streams.topics import Topics

    try:
        return Cluster(broker, Topics(prefix))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--prefix") from None
