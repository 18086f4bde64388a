import json
import os
import re
import shlex
import subprocess

from tests.support.data import ROOT
from tests.support.kafka import read_all
from tests.support.processes import run_cli, start_cli


class Terminal:
    """Runs a page's lines as a shell would, but spares each `secondpass` the start of a new interpreter."""

    def __init__(self, folder):
        self.folder, self.env = folder, {}

    def run(self, line):
        match shlex.split(line):
            case ["cd", folder]:
                self.folder /= folder
            case [".", _]:
                self.env = dict(re.findall(r"^(SECONDPASS_\w+)=(.*)", self.shell(f"{line}; env"), re.M))
            case ["secondpass", *arguments, ">", file]:
                (self.folder / file).write_text(self.secondpass(arguments))
            case ["secondpass", *arguments]:
                return self.secondpass(arguments)
            case _:
                return self.shell(line)
        return ""

    def secondpass(self, arguments):
        done = run_cli(*arguments, env=self.env, cwd=self.folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def shell(self, line):
        return subprocess.check_output(line, shell=True, cwd=self.folder, env={"PATH": os.defpath}, text=True)


def test_the_pages_own_commands_take_a_mistake_from_missed_to_caught(broker, prefix, tmp_path):
    start, *steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/weekly-review.md").read_text(), re.S)
    ours, terminal = {"SECONDPASS_DEMO_BROKER": broker, "SECONDPASS_DEMO_PREFIX": prefix}, Terminal(tmp_path)
    with start_cli(*shlex.split(start)[1:], env=ours, cwd=tmp_path) as demo:
        demo.wait_for_line("ready for the weekly review")
        printed = ["".join(map(terminal.run, step.splitlines())) for step in steps]
    _, sampled, reported, learned, linted, calibrated, pushed, again = printed

    assert "refund-3-strap" in sampled and re.search(r"Wrong executions\D+33", reported), reported
    assert "right on 1 of the 1 that were held out" in learned and "WEAKENS" not in learned
    assert re.findall(r"missed \S+ \((\d+)/61", learned) == ["11", "10"]
    assert "2 of 2 cases" in linted and "2 of 2 cases" in calibrated
    assert "confident_above: 0.88\n" in (tmp_path / "week/policy.yaml").read_text()
    assert "is in force" in pushed
    verdict = json.loads(again)
    assert (verdict["outcome"], [found["id"] for found in verdict["findings"]]) == ("escalate", ["already-refunded"])
    paid = [record.json["subject"] for record in read_all(broker, f"{prefix}.execute")]
    assert paid == [f"customer-{number}" for number in range(1, 7)]
