"""Traces and decisions as files. docs/traces.md describes the formats."""

from slackwater.simulate.files.reading import read_gpu_trace, read_trace
from slackwater.simulate.files.writing import write_decisions, write_gpu_decisions, write_trace

__all__ = ["read_gpu_trace", "read_trace", "write_decisions", "write_gpu_decisions", "write_trace"]
