from tests.compatibility.surface import PIN, surface


def test_nothing_that_was_released_has_gone_and_nothing_new_is_unpinned():
    pinned, found = set(PIN.read_text().splitlines()), surface()
    assert sorted(pinned - found) == [], "programs rely on these"
    assert sorted(found - pinned) == [], "pin these with `python -m tests.compatibility.surface`"
