"""Reading payload files, however they were saved."""

import codecs
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedify_netlify.payloads.reading import read_records

VALUES = [{"n": 1, "text": "한글 \u2028 😀"}, {"n": [2.5, None]}, {"n": {"deep": "\r\n"}}]
LINES = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in VALUES)
SAVED = {
    "clean": LINES.encode(),
    "bom": LINES.encode("utf-8-sig"),
    "crlf": LINES.replace("\n", "\r\n").encode(),
    "cr": LINES.replace("\n", "\r").encode(),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + LINES.encode("utf-16-be"),
    "no-last-newline": LINES.rstrip().encode(),
    "blank-lines": ("\n" + LINES.replace("\n", "\n \t\n")).encode(),
    "joined-files": b"".join(line.encode("utf-8-sig") + b"\n" for line in LINES.split("\n")),
    "array": json.dumps(VALUES).encode(),
    "indented-array": json.dumps(VALUES, indent=2).encode("utf-16"),
    "indented-values": "\n".join(json.dumps(value, indent=2) for value in VALUES).encode(),
}


class Trickle(io.BytesIO):
    """Gives a few bytes at a time, as a pipe may."""

    def __init__(self, data, chunk):
        super().__init__(data)
        self._chunk = chunk

    def read(self, size):
        return super().read(min(size, self._chunk) if self.tell() else size)

    def readline(self, size):
        return super().readline(min(size, self._chunk))


def read(data, chunk=1 << 20):
    return list(read_records(Trickle(data, chunk)))


@pytest.mark.parametrize("chunk", [1, 7, 1 << 17])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_same_records(form, chunk):
    assert [(record.value, record.error) for record in read(SAVED[form], chunk)] == [
        (value, None) for value in VALUES
    ]


@pytest.mark.parametrize(
    ("form", "lines"),
    [
        ("crlf", [1, 2, 3]),
        ("no-last-newline", [1, 2, 3]),
        ("utf-16", [1, 2, 3]),
        ("blank-lines", [2, 4, 6]),
        ("indented-array", [2, 6, 12]),
    ],
)
def test_a_record_has_the_line_on_which_it_starts(form, lines):
    assert [record.line for record in read(SAVED[form])] == lines


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1,}', "not JSON at column"),
        (b'{"a": "cut', "cut short"),
        (b'{"a": {"b": 1}', "cut short"),
        (b'{"a":', "cut short"),
        (b'{"a": NaN}', "NaN"),
        (b"{'a': 1}", "column 2"),
        (b"// a comment", "column 1"),
        (b'{"a": "caf\xe9"}', "save the file as UTF-8"),
        (b'{"a":' * 100_000, "nests too deeply"),
    ],
    ids=lambda value: str(value[:16]),
)
@pytest.mark.parametrize("chunk", [5, 1 << 17])
def test_a_broken_line_costs_only_itself(line, cause, chunk):
    first, broken, *rest = read(b'{"n": 1}\n' + line + b'\n{"n": 3}\n{"n": 4}\n', chunk)
    assert (broken.line, cause in broken.error) == (2, True), broken.error
    assert [(r.line, r.value) for r in (first, *rest)] == [(n, {"n": n}) for n in (1, 3, 4)]


def test_a_broken_array_says_that_the_rest_is_unread():
    first, broken = read(b'[\n{"n": 1},\n{"n" 2},\n{"n": 3}\n]')
    assert (first.value, broken.line) == ({"n": 1}, 3)
    assert "what follows was not read" in broken.error


def test_a_truncated_array_is_noticed():
    assert "never closed" in read(b'[\n{"n": 1},\n{"n": 2}\n')[-1].error


def test_a_lone_surrogate_escape_is_read_as_javascript_does():
    assert read(b'{"a": "\\ud800"}\n')[0].value == {"a": "\ud800"}


@pytest.mark.parametrize("chunk", [1, 1 << 17])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_wide_encoding_is_read_up_to_its_damage(encoding, chunk):
    *whole, broken = read(f'{LINES}{{"a": "\ud800"}}\n'.encode(encoding, "surrogatepass"), chunk)
    assert [record.value for record in whole] == VALUES
    assert (broken.line, broken.error) == (4, "not valid text: save the file as UTF-8")


def test_a_record_without_end_is_given_up():
    assert "over 32,000,000 bytes" in read(b'{"a": "' + b"x" * 70_000_000)[0].error


@pytest.mark.parametrize(("start", "between", "end"), [(b"", b"\n", b""), (b"[", b",", b"]")])
def test_memory_does_not_grow_with_the_file(start, between, end):
    record = json.dumps({"text": "x" * 5000}).encode()
    stream = io.BytesIO(start + between.join([record] * 3000) + end)
    tracemalloc.start()
    count = sum(record.error is None for record in read_records(stream))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 3_000_000) == (3000, True)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(JSON, max_size=4), st.integers(1, 20), st.sampled_from([None, 1]))
def test_chunk_boundaries_change_nothing(values, chunk, indent):
    found = read(json.dumps(values, indent=indent, ensure_ascii=False).encode(), chunk)
    assert [(record.value, record.error) for record in found] == [(v, None) for v in values]
