"""One Kafka node, as both broker and controller."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn, Self

from secondpass.ops.local.child import Child
from secondpass.ops.local.distribution import class_path, java_command
from secondpass.ops.local.ports import HOST, free_port, require_free
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress

_CLUSTER_ID = "c2Vjb25kcGFzcy1sb2NhbA"
_READY = "Kafka Server started"
_START_SECONDS = 180
_STOP_SECONDS = 30
_LOG_OPTIONS = ("-Dorg.slf4j.simpleLogger.showDateTime=true", "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS")

_DEFAULTS: Mapping[str, object] = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "INTERNAL",
    "auto.create.topics.enable": False,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "log.cleaner.dedupe.buffer.size": 32 * 2**20,
    # A killed node cannot register again until its old session has lapsed, by default after 9 s.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


class LocalKafka:
    """A broker that runs for the length of a `with` block, and never outlives this process.

    Its data survives `restart`. It survives the block too if a `directory` is given.

    Clients connect to `address`: the listener CLIENT, which speaks `protocol` and sends them on to `advertised_port`
    if a proxy stands in front. `internal_address` is always direct and plain; an authorizer sees User:ANONYMOUS there.
    `properties` override the server's settings from the next start. `format_arguments` go to Kafka's storage tool.
    """

    def __init__(
        self,
        port: int = 0,
        directory: Path | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        protocol: str = "PLAINTEXT",
        advertised_port: int | None = None,
        format_arguments: Sequence[str] = (),
        heap_mb: int = 1024,
        jvm_options: Sequence[str] = (),
        node_id: int = 1,
    ) -> None:
        self.port = port or free_port()
        self.node_id = node_id
        self.properties = dict(properties or {})
        self._protocol = protocol
        self._advertised_port = advertised_port or self.port
        self._internal_port = free_port()
        self._controller_port = free_port()
        self._format_arguments = format_arguments
        self._jvm_options = ("-Xms128m", f"-Xmx{heap_mb}m", *_LOG_OPTIONS, *jvm_options)
        self._java: Child | None = None
        self._log_start = 0
        self._running = ExitStack()
        self._scratch = None
        if directory is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="secondpass-kafka-")
            directory = Path(self._scratch.name)
        self.directory = directory.absolute()
        self.log = self.directory / "kafka.log"

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def internal_address(self) -> str:
        return f"{HOST}:{self._internal_port}"

    @property
    def voter(self) -> str:
        """This node's entry in `controller.quorum.voters`."""
        return f"{self.node_id}@{HOST}:{self._controller_port}"

    @property
    def pid(self) -> int | None:
        """Java's process id, from `start` until `stop` or `kill`."""
        return self._java.process.pid if self._java else None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Return once the broker takes requests. If it fails, nothing is left running."""
        if self._java:
            raise RuntimeError("this broker is already running")
        require_free(self.port)
        class_path()  # A download shows its own progress.
        try:
            with progress("Starting Kafka"):
                self.launch()
                self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def launch(self) -> None:
        """The first half of `start`. The nodes of a cluster must all be launched before any can be ready."""
        self._claim_directory()
        settings = self.directory / "kafka.properties"
        settings.write_text("".join(f"{name}={_escaped(value)}\n" for name, value in self._settings().items()))
        if not (self.directory / "kafka-data" / "meta.properties").exists():
            arguments = ("format", "--cluster-id", _CLUSTER_ID, "--config", str(settings), *self._format_arguments)
            if self._run("kafka.tools.StorageTool", *arguments).process.wait():
                self._fail("could not format its storage")
        self._java = self._run("kafka.Kafka", str(settings))

    def wait_until_ready(self) -> None:
        """The second half of `start`."""
        deadline = time.monotonic() + _START_SECONDS
        while _READY not in self._output():
            if self._java is None or self._java.process.poll() is not None:
                self._fail("stopped while starting")
            if time.monotonic() > deadline:
                self._fail(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.05)

    def watch(self) -> NoReturn:
        """Block for as long as the broker lives, then raise a `Failure` with its last words."""
        self._fail(f"stopped with status {self._java.process.wait()}" if self._java else "is not running")

    def stop(self) -> None:
        """Shut down in good order."""
        try:
            if self._java:
                self._java.end(grace=_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """Crash, as under `kill -9`."""
        self._java = None
        self._running.close()

    def restart(self) -> None:
        """Stop, if running, and start again with the same data and ports."""
        self.stop()
        self.start()

    def close(self) -> None:
        """Stop for good, deleting the data unless the caller chose its directory."""
        if self._scratch:
            self.kill()
            self._scratch.cleanup()
        else:
            self.stop()

    def _claim_directory(self) -> None:
        import fcntl

        self.directory.mkdir(parents=True, exist_ok=True)
        log = self._running.enter_context(self.log.open("ab"))
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another Kafka is using {self.directory}. Stop it, or choose another directory.") from None

    def _settings(self) -> dict[str, object]:
        internal = f"INTERNAL://{self.internal_address}"
        return {
            **_DEFAULTS,
            "node.id": self.node_id,
            "controller.quorum.voters": self.voter,
            "listeners": f"CLIENT://{self.address},{internal},CONTROLLER://{HOST}:{self._controller_port}",
            "advertised.listeners": f"CLIENT://{HOST}:{self._advertised_port},{internal}",
            "listener.security.protocol.map": f"CLIENT:{self._protocol},INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
            # Relative to Java's working directory, since Kafka would split a path at its commas.
            "log.dirs": "kafka-data",
            **self.properties,
        }

    def _run(self, main_class: str, *arguments: str) -> Child:
        self._log_start = self.log.stat().st_size
        java = Child(java_command(main_class, *arguments, jvm_options=self._jvm_options), self.directory, self.log)
        self._running.callback(java.end)
        return java

    def _output(self) -> str:
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _fail(self, what: str) -> NoReturn:
        lines = [line for line in self._output().splitlines() if line.strip() and not line.startswith("\t")]
        # A failed start ends with a page of routine shutting down, which would bury the cause.
        telling = [line for line in lines if " INFO " not in line] or lines
        raise Failure("\n  ".join([f"Kafka {what}. The end of its log:", *telling[-12:]]))


def _escaped(value: object) -> str:
    """A value for a Java properties file, whose escapes are JSON's."""
    return json.dumps(value if isinstance(value, bool | int) else str(value)).removeprefix('"').removesuffix('"')
