"""Whatever the bytes, the reader gives a sound trace or says why not. So does the quantity parser."""

import contextlib
import gzip
import math
from decimal import Context, Decimal
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.api.quantities import LARGEST_AMOUNT, QUANTITY_PATTERN, parse_amount
from slackwater.simulate.files import read_trace, source, write_trace
from slackwater.simulate.files.text import tidy
from slackwater.simulate.trace import InputError
from tests.unit.trace_files import BITBRAINS, CLEAN, HEADER, ROWS, columns, read, samples, table, workload

SEEDS = [
    CLEAN,
    BITBRAINS,
    CLEAN.replace(",", ";").replace(".", ","),
    table(
        '13/01/2024 12:00,"a\n""b",250m,1e-3,1Gi,"1,024",2024-01-13T11:00:00+01:00',
        "2 Feb 24 1:05 PM,c,1,NaN,1 MB,1,",
        header=f"{HEADER},run_started",
    ),
]
PIECES = st.one_of(
    st.sampled_from([*'",;\t\r\n\0 .-e09/:\ufeff²٣', "1e999", "nan", "Gi", HEADER, ROWS[0]]).map(str.encode),
    st.binary(max_size=3),
)


@st.composite
def damaged(draw, originals):
    content = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 3))):
        # Counted from the end, so that the header is mostly spared.
        start = len(content) - draw(st.integers(0, len(content)))
        content[start : start + draw(st.integers(0, 4))] = draw(PIECES)
    return bytes(content)


TEXTS = damaged(st.sampled_from(SEEDS).map(str.encode))
PACKED = damaged(TEXTS.map(lambda content: gzip.compress(content, mtime=0)))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("traces")


def outcome(directory, content):
    try:
        trace = read(directory, content)
    except InputError:
        return None
    return samples(trace), trace.skipped


@given(st.one_of(TEXTS, PACKED, damaged(st.just(CLEAN.encode("utf-16"))), st.binary()))
def test_any_bytes_give_a_sound_trace_or_one_printable_line(directory, content):
    try:
        trace = read(directory, content)
    except InputError as error:
        assert str(error).startswith(str(directory))
        assert str(error).isprintable()
        return
    names = [found.name.encode().decode() for found in trace.workloads]
    assert names == sorted(set(names) - {""}) != []
    assert all(count > 0 for count in trace.skipped.values())
    for found in trace.workloads:
        values = np.array(columns(found) + ([] if found.run_started is None else [found.run_started]))
        assert values.size and np.isfinite(values).all() and not np.signbit(values).any()
        assert (np.diff(found.time) > 0).all()


@given(TEXTS, st.integers(0, 80))
def test_the_result_does_not_depend_on_where_blocks_end(directory, content, beyond_header):
    whole = outcome(directory, content)
    with patch.object(source, "BLOCK_CHARACTERS", content.rfind(b"usage") + 10 + beyond_header):
        assert outcome(directory, content) == whole


NUMBERS = st.one_of(
    st.floats(0, 1e15).map(repr),
    st.builds("{}.{}e-{}".format, st.integers(0, 10**12), st.integers(0, 10**30), st.integers(0, 340)),
    # Halfway between two floats, where a parser that cuts corners goes wrong.
    st.floats(1, 1e14).map(lambda low: str(Context(100).add(Decimal(low), Decimal(math.ulp(low) / 2)))),
)


@given(st.lists(NUMBERS, min_size=1, max_size=5))
def test_numbers_are_rounded_as_float_rounds_them(directory, cells):
    # A sign keeps the requests from being parsed all at once, as the use is.
    trace = read(directory, table(*(f"{time},a,0.5,1,+{cell},{cell}" for time, cell in enumerate(cells))))
    assert [sample[-2:] for sample in samples(trace)["a"]] == [[float(cell)] * 2 for cell in cells]


@given(
    st.sampled_from(["", "k", "Mi", " GB"]), st.lists(st.decimals(0, 1000, places=4), min_size=1, max_size=4)
)
def test_a_unit_is_the_same_on_a_whole_column_as_on_one_cell(directory, unit, numbers):
    rows = (f"{time},a,+0.5,1,+{number}{unit},{number}{unit}" for time, number in enumerate(numbers))
    assert all(request == usage for *_, request, usage in samples(read(directory, table(*rows)))["a"])


NAMES = st.text(st.sampled_from("\"',;=-\t\r\n a") | st.characters(codec="utf-8"), min_size=1, max_size=8)
AMOUNTS = st.floats(0, 1e6)
SAMPLE = st.tuples(st.floats(1.7e9, 1.8e9), AMOUNTS, AMOUNTS, AMOUNTS, AMOUNTS).map(list)
SERIES = st.lists(SAMPLE, min_size=1, max_size=3, unique_by=lambda sample: sample[0]).map(sorted)


@given(st.dictionaries(NAMES.filter(lambda name: name == tidy(name)), SERIES, min_size=1, max_size=3))
def test_a_trace_survives_being_written(directory, series):
    write_trace(directory / "out.csv", [workload(name, rows) for name, rows in series.items()])
    assert samples(read_trace(directory / "out.csv")) == series


@given(st.text() | st.from_regex(QUANTITY_PATTERN))
def test_any_text_is_a_bounded_quantity_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert 0 <= parse_amount("cpu", text) <= LARGEST_AMOUNT


@given(st.decimals(1, 1000, places=3), st.sampled_from(["", "k", "M", "G", "Ki", "Mi", "Gi", "e3"]))
def test_a_trace_and_the_api_agree_on_a_quantity(directory, number, suffix):
    (sample,) = samples(read(directory, table(f"0,a,1,1,1,{number}{suffix}")))["a"]
    assert math.ceil(sample[-1]) == parse_amount("memory", f"{number}{suffix}")
