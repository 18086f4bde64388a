"""Trails that the first release writes, here and now, replay clean under today's code."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.events import Event
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.audit.backtest import backtest
from secondpass.ops.audit.replay import replay
from secondpass.schemas.audit import AuditRecord, Configuration
from secondpass.schemas.base import to_millis
from tests.ops.audit import archives
from tests.ops.audit.history import resealed, source
from tests.support.core import DAY, Gate, policy
from tests.support.kafka import create_topics
from tests.support.released import RELEASE, released

WRITER = Path(__file__).with_name("write_released_trails.py")


@pytest.fixture(scope="module")
def written(request):
    """Kept in pytest's cache, since neither the release nor its seeds change."""
    path = request.config.cache.mkdir("released-trails") / f"{RELEASE}-{WRITER.stat().st_mtime_ns}.pickle"
    if not path.exists():
        folder, draft = released(), path.with_suffix(f".{os.getpid()}")
        environment = os.environ | {"PYTHONPATH": str(folder)}
        subprocess.run([sys.executable, WRITER, draft], cwd=folder, env=environment, check=True, timeout=600)
        draft.rename(path)
    return pickle.loads(path.read_bytes())


async def differences(trail):
    result = await replay(source(trail))
    assert (result.records, result.faults) == (len(trail), [])
    return result.differences


async def test_the_releases_simulation_replays_clean(written):
    worlds, _ = written
    assert sum(len(world["trail"]) for world in worlds) > 1000
    for world in worlds:
        assert (await differences(world["trail"]))[:1] == []


async def test_what_the_releases_own_tests_did_replays_clean(written):
    _, trails = written
    assert len(trails) > 200
    assert {name: found[0] for name, trail in trails.items() if (found := await differences(trail))} == {}


async def test_a_backtest_uses_the_answers_that_the_release_recorded(written):
    trail = written[1]["talked"]
    lenient = policy(criticality="medium", context={"hide": ["facts.card"]})
    [change] = (await backtest(source(trail), lenient)).changes
    assert (change.id, change.after.outcome) == ("unsure", "execute")
    shown_more = policy(values={"twice": "args.amount * 2"}, context={"hide": ["facts.card"], "show": ["twice"]})
    assert [change.missing for change in (await backtest(source(trail), shown_more)).changes] == [["critic"]] * 2


def upgraded(world):
    """Today's gate takes over the release's state half way, and gets the rest of its inputs."""
    old, rest = world["trail"][: world["middle"]], world["trail"][world["middle"] :]
    records = [AuditRecord.model_validate_json(line) for line in old]
    setup = Configuration.model_validate([record for record in records if record.event == "policy"][-1].input)
    gate = Gate(Rulebook(setup.policy), **dict(setup.settings))
    gate.stored, gate.audit, gate.now = dict(world["state"]), list(old), to_millis(records[-1].at)
    gate._trail = Trail(0, records[-1].seq, records[-1].hash)
    gate.restart(accept_empty_windows=True)
    for record in map(AuditRecord.model_validate_json, rest):
        gate.wait(max(0, to_millis(record.at) - gate.now))
        if record.event not in ("timer", "policy"):
            step = gate.apply(Event.recorded(record.event, record.input, record.origin))
            if step.reviews and record.seq % 3:
                gate.hear(step.id)
    gate.wait(31 * DAY)
    return gate.audit


async def test_a_trail_that_goes_on_across_the_upgrade_replays_clean(written):
    for world in written[0][:3]:
        trail = upgraded(world)
        assert {json.loads(line).get("core_version", 1) for line in trail} == {1, 2}
        assert (await differences(trail))[:1] == []


@pytest.mark.parametrize(
    "forged",
    [
        {"outcome": "execute"},
        {"reason": "limit"},
        {"queue": "elsewhere"},
        {"digest": "0" * 64},
        {"findings": [{"id": "harmless", "kind": "rule", "claim": "Fine."}]},
        {"runner": "someone-who-never-asked"},
    ],
    ids=lambda forged: next(iter(forged)),
)
@pytest.mark.parametrize("version", [1, 2])
async def test_a_forged_decision_shows_in_a_record_of_either_version(written, version, forged):
    world = written[0][0]
    trail = world["trail"] if version == 1 else world.get("upgraded") or world.setdefault("upgraded", upgraded(world))
    index, record = next(
        (index, record)
        for index, record in enumerate(map(json.loads, trail))
        if record.get("core_version", 1) == version and record.get("verdict", {}).get("reason") == "rule"
    )
    [difference] = await differences([*trail[:index], resealed(trail[index], verdict=record["verdict"] | forged)])
    assert (difference.seq, difference.what, list(difference.recorded)) == (record["seq"], "verdict", list(forged))


@pytest.mark.parametrize("upgrade", [False, True])
def test_a_trail_replays_from_a_checkpoint_of_the_releases_state(written, upgrade, broker, prefix, tmp_path):
    world, trail = written[0][0], archives.Trail(broker, prefix, tmp_path, key=None)
    records, middle = upgraded(world) if upgrade else world["trail"], world["middle"]
    create_topics(broker, f"{prefix}.audit", f"{prefix}.state")
    trail.stage(records[:middle], dict(world["state"]))
    trail.cli("audit", "archive", trail.archive, "--delete-before", "2999-01-01")
    trail.stage(records[middle:])
    assert trail.json("audit", "verify", "--archive", trail.archive)["records"] == len(records)
    assert trail.json("audit", "replay", "--checkpoint", trail.checkpoint(1))["records"] == len(records) - middle


async def test_other_wording_is_no_difference(written):
    def reworded(value):
        if isinstance(value, dict):
            return {key: "Other." if key in ("claim", "detail") else reworded(each) for key, each in value.items()}
        return [reworded(each) for each in value] if isinstance(value, list) else value

    trail = []
    for line in written[0][0]["trail"]:
        outputs = {key: reworded(each) for key, each in json.loads(line).items() if key in ("verdict", "notice")}
        trail.append(resealed(line, note="Other.", **outputs))
    assert (await replay(source(trail))).differences == []
