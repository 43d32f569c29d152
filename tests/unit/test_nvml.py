"""What each of NVML's failures means for a card."""

import asyncio
import threading
from types import SimpleNamespace

import pynvml
import pytest

from slackwater.agent.gpu import nvml
from slackwater.api.images import GpuKind

ANSWERS = {
    "nvmlDeviceGetHandleByUUID": object(),
    "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=81, reserved=1, free=70),
    "nvmlDeviceGetComputeRunningProcesses": [SimpleNamespace(pid=7, usedGpuMemory=10)],
    "nvmlDeviceGetComputeMode": pynvml.NVML_COMPUTEMODE_DEFAULT,
    "nvmlDeviceGetMigMode": [0, 0],
    "nvmlDeviceGetMPSComputeRunningProcesses": [],
    "nvmlDeviceGetGraphicsRunningProcesses": [],
    "nvmlDeviceGetName": "NVIDIA H100",
    "nvmlSystemGetDriverVersion": "580.95.05",
    "nvmlDeviceGetPowerUsage": 250_000,
}
KIND_QUERIES = ["nvmlDeviceGetName", "nvmlSystemGetDriverVersion"]
ERRORS = [pynvml.NVMLError(code) for name, code in vars(pynvml).items() if name.startswith("NVML_ERROR_")]


@pytest.fixture
def read(monkeypatch):
    def read_with(**changes):
        for name, answer in (ANSWERS | changes).items():

            def query(*_, answer=answer, **__):
                if isinstance(answer, Exception):
                    raise answer
                return answer() if callable(answer) else answer

            monkeypatch.setattr(pynvml, name, query)
        return nvml.read("GPU-0")

    return read_with


def test_a_reading_names_the_model_and_the_driver(read):
    kind = GpuKind(model="NVIDIA H100", driver="580.95.05")
    assert read() == nvml.Reading(80, 70, {7: 10}, shareable=True, kind=kind, watts=250)


@pytest.mark.parametrize("query", KIND_QUERIES)
def test_a_card_that_does_not_tell_its_kind_is_still_read(read, query):
    for answer in [*ERRORS, UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte"), ""]:
        assert read(**{query: answer}) == nvml.Reading(80, 70, {7: 10}, shareable=True, kind=None, watts=250)


def test_a_card_that_does_not_tell_its_power_is_still_read(read):
    assert {read(nvmlDeviceGetPowerUsage=error).watts for error in ERRORS} == {None}


@pytest.mark.parametrize("query", list(ANSWERS)[:7])
def test_any_other_failure_gives_no_reading_unless_the_card_just_lacks_the_feature(read, query):
    lacking = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    for error in ERRORS:
        if error.value in lacking and ("Mig" in query or "MPS" in query or "Graphics" in query):
            assert read(**{query: error}).shareable
        else:
            with pytest.raises(nvml.NvmlError):
                read(**{query: error})


def test_a_process_whose_memory_is_not_told_gives_no_reading(read):
    with pytest.raises(nvml.NvmlError, match="each process's memory"):
        read(nvmlDeviceGetComputeRunningProcesses=[SimpleNamespace(pid=7, usedGpuMemory=None)])


def test_a_process_that_only_draws_is_seen_and_one_that_also_computes_counts_once(read):
    drawing = [SimpleNamespace(pid=7, usedGpuMemory=10), SimpleNamespace(pid=8, usedGpuMemory=3)]
    assert read(nvmlDeviceGetGraphicsRunningProcesses=drawing).by_pid == {7: 10, 8: 3}


def test_a_borrower_that_leaves_during_a_reading_does_not_look_like_its_owners_surge(read):
    lists = iter([ANSWERS["nvmlDeviceGetComputeRunningProcesses"], []])
    reading = read(nvmlDeviceGetComputeRunningProcesses=lists.__next__)
    assert (reading.by_pid, reading.changing) == ({7: 10}, {7})


def test_a_call_that_hangs_gives_no_reading_and_is_not_made_again(monkeypatch):
    calls, ends = [], threading.Event()
    monkeypatch.setattr(nvml, "read", lambda uuid: calls.append(uuid) or ends.wait())
    monkeypatch.setattr(nvml, "_READ_SECONDS", 0.01)

    async def read_twice():
        reader = nvml.Reader("GPU-0")
        return [await reader.read(), await reader.read()], reader.problem

    try:
        assert asyncio.run(read_twice()) == ([None, None], "no answer within 0.01 s")
    finally:
        ends.set()
    assert len(calls) <= 1
