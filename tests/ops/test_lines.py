import tracemalloc

import pytest

from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.lines import Line, read_lines, stream_lines

CLEAN = '{"a": "é"}\n{"b": "\u2028"}\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "lines.jsonl"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them_read_like_clean_ones(file, encoding, ending):
    file.write_bytes(CLEAN.replace("\n", ending).encode(encoding))
    assert [line.data for line in read_lines(file)] == CLEAN.encode().splitlines()


def test_blank_lines_are_skipped_but_counted_and_the_last_needs_no_ending(file):
    file.write_bytes(b"\n1\n \t\n\xef\xbb\xbf\n2")
    assert list(read_lines(file)) == [Line(2, b"1", 1), Line(5, b"2", 1)]


def test_bytes_that_are_not_utf8_reach_the_gate_unrepaired(file):
    file.write_bytes(b'"caf\xe9"\n"ok"\n')
    assert [line.data for line in read_lines(file)] == [b'"caf\xe9"', b'"ok"']


def test_broken_utf16_is_refused_with_a_remedy(file):
    file.write_bytes(CLEAN.encode("utf-16")[:-1])
    with pytest.raises(Failure, match="save it as UTF-8"):
        list(read_lines(file))


def test_an_overlong_line_is_measured_without_being_held(file):
    file.write_bytes(b"x" * 1000 + b"\n" + b"y" * 5_000_000 + b"\nz\n")
    tracemalloc.start()
    lines = list(read_lines(file, limit=1000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert lines == [Line(1, b"x" * 1000, 1000), Line(2, b"y" * 1001, 5_000_000), Line(3, b"z", 1)]
    assert peak < 1_000_000


async def test_a_stream_gives_every_line_in_order_and_raises_what_the_reader_does(file):
    with pytest.raises(FileNotFoundError):
        await anext(stream_lines(file))
    file.write_text("".join(f"{n}\n" for n in range(200)))
    assert [int(line.data) async for line in stream_lines(file)] == list(range(200))
