import json
import random

import pytest

from secondpass.schemas import sealed
from secondpass.schemas.key_tree import KEY_BYTES, LEAF_BYTES, KeyTree, derive


def keys_within_reach(tree, leaf):
    """What someone gets who tries every stored node as the leaf's ancestor, at every height."""
    path = int.from_bytes(leaf)
    for node in {row[at : at + KEY_BYTES] for row in tree.rows for at in range(LEAF_BYTES, len(row), KEY_BYTES)}:
        yield node
        for top in (60, 62):
            key = node
            for height in reversed(range(top)):
                key = derive(key, bytes([path >> height & 1]))
            yield key


@pytest.mark.parametrize("seed", range(5))
def test_an_erasure_changes_no_other_key_however_close_the_leaves_are(seed):
    draw, tree = random.Random(seed), KeyTree()
    numbers = {draw.getrandbits(64) for _ in range(30)} | {1, 2, 3, 2**64 - 1, 2**64 - 2, 2**63, 2**63 - 1}
    leaves = [number.to_bytes(LEAF_BYTES) for number in sorted(numbers)]
    keys = {leaf: tree.key(leaf) for leaf in leaves}
    assert len(set(keys.values())) == len(leaves)
    for leaf in draw.sample(leaves, 25):
        tree, keys[leaf] = KeyTree(tree.without(leaf).rows), None
        assert {leaf: tree.key(leaf) for leaf in leaves} == keys


def test_nothing_that_is_kept_leads_to_an_erased_key():
    tree = KeyTree()
    for first in (0x80, 0xC0, 0xE0):  # Each shares the branch of the next, and must give it up.
        tree = tree.without(bytes([first]).ljust(LEAF_BYTES, b"\1"))
    key = tree.key(leaf := bytes([0x40]).ljust(LEAF_BYTES, b"\7"))
    assert key in set(keys_within_reach(tree, leaf))
    assert key not in set(keys_within_reach(tree.without(leaf), leaf))
    key = tree.key(leaf := bytes([0xF0]).ljust(LEAF_BYTES, b"\7"))
    assert key in set(keys_within_reach(tree, leaf))
    assert key not in set(keys_within_reach(tree.without(leaf), leaf))


def test_a_subject_who_comes_back_has_a_new_key_which_an_older_tree_gives_too():
    before = KeyTree()
    _, first = before.living("ann")
    generation, second = (after := before.without(first)).living("ann")
    assert generation == 1 and after.key(second) == before.key(second) != before.key(first)


def test_a_value_opens_only_unchanged_and_with_its_own_tree():
    tree = KeyTree()
    value = sealed.seal(tree, leaf := tree.leaf("ann", 0), b"the secret", {"id": "a"})
    assert json.loads(value)["id"] == "a" and value != sealed.seal(tree, leaf, b"the secret", {"id": "a"})
    assert sealed.unseal(tree, value) == b"the secret"
    assert sealed.unseal(tree.without(leaf), value) is None
    flipped = value[:50] + (b"A" if value[50:51] != b"A" else b"B") + value[51:]
    for keys, damaged in ((KeyTree(), value), (tree, flipped)):
        with pytest.raises(ValueError, match="damaged"):
            sealed.unseal(keys, damaged)
