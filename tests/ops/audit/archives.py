"""One gate's topics and archive, and the commands run on them in this process."""

import json

from typer.testing import CliRunner

from secondpass.ops.commands.app import app
from tests.support.kafka import Reader, Writer, produce, read_all
from tests.support.service import service

KEY = "a key"
BURST = {"id": "burst", "window": "1h", "max_count": 2}


class Trail:
    def __init__(self, broker, prefix, folder, key=KEY):
        self.broker, self.prefix, self.folder, self.key = broker, prefix, folder, key
        self.archive, self.verdicts = folder / "archive", 0

    def cli(self, *arguments, code=0, key=...):
        where = ["--broker", self.broker, "--prefix", self.prefix]
        env = {"SECONDPASS_AUDIT_KEY": self.key if key is ... else key, "SECONDPASS_INDEX_DIR": str(self.folder / "i")}
        result = CliRunner().invoke(app, [*map(str, arguments), *where], env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def faults(self, *arguments, **options):
        return self.json("audit", "verify", *arguments, code=1, **options)["faults"]

    def kinds(self, *arguments, **options):
        return {fault["kind"] for fault in self.faults(*arguments, **options)}

    def checkpoint(self, number):
        return self.archive / f"{number:06}" / "checkpoint"

    def records(self):
        return read_all(self.broker, f"{self.prefix}.audit")

    def policy(self, *limits):
        pay = {"criticality": "low", "critic": "none", "limits": [BURST, *limits]}
        document = {"version": 1, "name": "p", "queues": {"general": {"sla": "1h"}}, "default_queue": "general"}
        (path := self.folder / f"{len(limits)}.yaml").write_text(json.dumps(document | {"actions": {"pay": pay}}))
        return path

    def gate(self, *flags, partitions=2):
        env = {"SECONDPASS_AUDIT_KEY": self.key}
        return service(
            self.broker, self.prefix, self.policy(), "--role", "gate", *flags, partitions=partitions, env=env
        )

    def send(self, topic, messages):
        with Writer(self.broker) as writer:
            for message in messages:
                writer.send(f"{self.prefix}.{topic}", message, key=message["subject"])
        self.verdicts += len(messages)
        with Reader(self.broker, f"{self.prefix}.feedback") as feedback:
            feedback.wait_for_count(self.verdicts)
            return {(each["subject"], each["id"]): each for each in feedback.values()}

    def pay(self, id, subjects="abcdef"):
        proposal = {"id": id, "action": "pay", "facts": {"sealed": "in name only"}}
        return self.send("proposed", [proposal | {"subject": s, "arguments": {"to": f"secret-{s}"}} for s in subjects])

    def stage(self, records, state=None, **head):
        """As a gate would have committed them."""
        produce(self.broker, f"{self.prefix}.audit", records)
        self.commit({name: json.loads(records[-1])[name] for name in ("seq", "hash")} | head, state)

    def commit(self, head, state=None, partition=0):
        with Writer(self.broker) as writer:
            for key, value in ((state or {}) | {b"m/log": head}).items():
                writer.send(f"{self.prefix}.state", value, key=key, partition=partition)
