"""Run under the first release: writes the audit trails of its seeded simulation and of its own tests of the core."""

import pickle
import sys

import pytest

from tests.agents.simulation.world import World
from tests.support.core import Gate, answer, policy, replay

SEEDS, MOVES = 6, 400
TESTS = ["answers", "bad_input", "checks", "deferral", "identity", "limits", "opinions", "people", "rounds"]


class Snapshotting(World):
    """Keeps the state topic as it stood after each commit, by the length of the trail."""

    def __init__(self, seed):
        self.states = {}
        super().__init__(seed)

    def _chance(self, probability):
        # At 0.9 the world may skip due timers twice running. The gate never does, and replay reports it.
        return super()._chance(probability) or probability == 0.9

    def commit(self):
        super().commit()
        self.states[len(self.audit)] = dict(self.stored)


def simulated(seed):
    world = Snapshotting(seed)
    world.run(MOVES)
    middle = min(world.states, key=lambda length: abs(length - len(world.audit) // 2))
    return {"trail": world.audit, "middle": middle, "state": world.states[middle]}


def talked():
    """The evidence of these reviews is laid out differently today."""
    gate = Gate(policy(context={"hide": ["facts.card"]}))
    call = {"id": "c1", "type": "function", "function": {"name": "get_order", "arguments": '{"id": 7}'}}
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "Refund card 4242424242424242, please."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"total": 98}'},
    ]
    for id, amount, confidence in (("sure", 98, 0.95), ("unsure", 99, 0.8)):
        gate.decide(id, amount, answer(confidence=confidence), conversation=turns, facts={"card": "4242424242424242"})
    return gate.audit


class Recorder:
    """A pytest plugin. A test that reaches into the core leaves a trail that never did replay, which is left out."""

    def __init__(self):
        self.trails, self.gates = {}, []
        start = Gate.__init__
        Gate.__init__ = lambda gate, *args, **kwargs: self.gates.append(gate) or start(gate, *args, **kwargs)

    def pytest_runtest_logfinish(self, nodeid):
        for number, gate in enumerate(self.gates):
            if sum(map(len, gate.audit)) < 200_000 and replays(gate.audit):
                self.trails[f"{nodeid[:150]} {number}"] = gate.audit
        self.gates.clear()


def replays(trail):
    try:
        return bool(trail) and replay(trail) == trail
    except Exception:
        return False


if __name__ == "__main__":
    worlds, recorder = [simulated(seed) for seed in range(SEEDS)], Recorder()
    files = [f"tests/agents/test_{name}.py" for name in TESTS]
    pytest.main(
        ["-q", "-k", "not no_surrounding_text", "--noconftest", "-p", "no:cacheprovider", "--tb=line", *files],
        [recorder],
    )
    with open(sys.argv[1], "wb") as file:
        pickle.dump((worlds, recorder.trails | {"talked": talked()}), file)
