import re
import signal

import psutil
import pytest

from tests.support.checking import outcomes, printed
from tests.support.kafka import create_topics, partition_counts, read_all
from tests.support.model import ModelServer
from tests.support.processes import run_cli, start_cli, wait_for


def test_the_demo_tells_what_the_gate_decided(broker, prefix, tmp_path):
    result = run_cli("demo", "--broker", broker, "--prefix", prefix, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "scripted answers" in result.stdout
    shown = re.findall(r"^   (execute|escalate) +(?:to \w+: )?(\w+)", result.stdout, re.MULTILINE)
    assert [reason for _, reason in shown] == ["approved", "critic_rejected", "critic_timeout", "rule", "limit", "rule"]
    assert "other-account" in result.stdout.partition("\n6 ")[2]
    assert [record.json["id"] for record in read_all(broker, f"{prefix}.execute")] == ["refund-1"]
    assert shown == outcomes(record.json for record in read_all(broker, f"{prefix}.feedback"))
    assert not list(tmp_path.iterdir())


def test_the_demo_asks_the_model_that_it_is_given(broker):
    with ModelServer() as model:
        verdicts = printed(run_cli("demo", "--broker", broker, "--json", *model.flags))
    assert [verdict["reason"] for verdict in verdicts[:5]] == [
        "approved",
        "approved",
        "critic_timeout",
        "rule",
        "limit",
    ]
    assert len(model.requests) == 2


def test_the_demo_keeps_out_of_topics_that_exist(broker, prefix):
    create_topics(broker, f"{prefix}.proposed")
    result = run_cli("demo", "--broker", broker, "--prefix", prefix)
    assert (result.returncode, "exists already" in result.stderr) == (2, True)
    assert f"{prefix}.execute" not in partition_counts(broker)


@pytest.mark.kafka
def test_ctrl_c_leaves_no_process_and_no_data(tmp_path):
    with start_cli("demo", env={"TMPDIR": tmp_path}) as demo:
        demo.wait_for_line("^3 ", timeout=170)
        children = psutil.Process(demo.pid).children(recursive=True)
        assert demo.stop(signal.SIGINT) == 130
        assert children
        wait_for(lambda: not any(child.is_running() for child in children))
    assert "Traceback" not in demo.output
    assert not list(tmp_path.glob("secondpass-*"))
