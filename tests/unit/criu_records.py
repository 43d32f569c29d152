"""Builders for CRIU's records. A field is named by its number: `f6=b"/path"`."""

import struct

from slackwater.agent.checkpoint.records import Record


def record(**fields):
    built = Record()
    for name, values in fields.items():
        built.put(int(name[1:]), *(values if isinstance(values, list) else [values]))
    return Record(bytes(built))


def image_file(path, *records):
    path.write_bytes(
        b"TwoMagic" + b"".join(struct.pack("=I", len(each)) + each for each in map(bytes, records))
    )
    return path
