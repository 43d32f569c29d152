"""CRIU's records are edited one field at a time, and the rest passes through."""

import contextlib
import random

import pytest

from slackwater.agent.checkpoint.criu_process import cause
from slackwater.agent.checkpoint.records import ImageFile, Record
from tests.unit.criu_records import image_file, record

# 1: 150, 2: "hi", 3: {1: 7}, 4: a fixed32, 5: a fixed64, 6: -2, 16: 1 and 2.
ENCODED = bytes.fromhex(
    "089601 12026869 1a020807 2501020304 290102030405060708 30feffffffffffffffff01 800101 800102"
)


def test_fields_are_read_by_their_numbers():
    read = Record(ENCODED)

    assert (read.number(1), read.text(2), read.part(3).number(1)) == (150, b"hi", 7)
    assert (read.signed(6), read.numbers(16)) == (-2, [1, 2])
    assert (read.has(7), read.number(7), read.text(7), read.parts(7)) == (False, 0, b"", [])
    assert bytes(read) == ENCODED


def test_an_edit_changes_its_own_field_alone():
    edited = Record(ENCODED)

    edited.part(3).put(1, 300)
    edited.put(2)

    assert bytes(edited) == ENCODED.replace(bytes.fromhex("12026869 1a020807"), bytes.fromhex("1a0308ac02"))


def test_what_is_put_is_read_back():
    chance = random.Random(1)
    for _ in range(200):
        built, expected = Record(), {}
        for _ in range(8):
            field = chance.randrange(1, 40)
            expected[field] = [chance.getrandbits(chance.randrange(65)) for _ in range(chance.randrange(3))]
            built.put(field, *expected[field])
        assert {field: Record(bytes(built)).numbers(field) for field in expected} == expected


def test_any_bytes_are_read_or_refused():
    chance, read = random.Random(2), 0
    for _ in range(2000):
        with contextlib.suppress(RuntimeError):
            once = bytes(Record(chance.randbytes(chance.randrange(1, 12))))
            assert bytes(Record(once)) == once
            read += 1
    assert 0 < read < 2000


def test_a_file_has_new_content_only_after_a_change(tmp_path):
    file = ImageFile(image_file(tmp_path / "old", record(f1=1), record(f1=2)))
    file.records[0].put(1, 1)
    assert file.edited() is None

    file.records[1].put(1, 1000)
    assert file.edited() == image_file(tmp_path / "new", record(f1=1), record(f1=1000)).read_bytes()


def test_a_file_that_criu_left_out_has_no_records(tmp_path):
    file = ImageFile(tmp_path / "seccomp.img")
    assert (file.records, file.edited()) == ([], None)


@pytest.mark.parametrize("missing", [1, 3])
def test_a_file_that_is_cut_short_is_refused(tmp_path, missing):
    path = image_file(tmp_path / "files.img", record(f1=1))
    path.write_bytes(path.read_bytes()[:-missing])
    with pytest.raises(RuntimeError, match="did not write"):
        ImageFile(path)


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (
            "Error (util.c:1): Can't raise NOFILE for self\n(0.1) Error (a.c:2): one\nError (b.c:3): two",
            "one; two",
        ),
        ("[Errno 2] No such file or directory: 'criu'\n", "[Errno 2] No such file or directory: 'criu'"),
        ("", ""),
    ],
)
def test_a_failures_cause_is_taken_from_the_log(log, said):
    assert cause(log) == said
