import os

from tests.compatibility.surface import PIN, surface


def test_nothing_that_was_released_has_gone_and_nothing_new_is_unpinned():
    pinned, found = set(PIN.read_text().splitlines()), surface()
    assert sorted(pinned - found) == [], "programs rely on these"
    if os.environ.get("SECONDPASS_TEST_PIN"):
        PIN.write_text("".join(f"{line}\n" for line in sorted(found)))
    else:
        assert sorted(found - pinned) == [], "pin these with `SECONDPASS_TEST_PIN=1 pytest tests/compatibility`"
