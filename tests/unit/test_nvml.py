"""What each of NVML's failures means for a card."""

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
    "nvmlDeviceGetName": "NVIDIA H100",
    "nvmlSystemGetDriverVersion": "580.95.05",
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
                return answer

            monkeypatch.setattr(pynvml, name, query)
        return nvml.read("GPU-0")

    return read_with


def test_a_reading_names_the_model_and_the_driver(read):
    kind = GpuKind(model="NVIDIA H100", driver="580.95.05")
    assert read() == nvml.Reading(80, 70, {7: 10}, shareable=True, kind=kind)


@pytest.mark.parametrize("query", KIND_QUERIES)
def test_a_card_that_does_not_tell_its_kind_is_still_read(read, query):
    for answer in [*ERRORS, UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte"), ""]:
        assert read(**{query: answer}) == nvml.Reading(80, 70, {7: 10}, shareable=True, kind=None)


@pytest.mark.parametrize("query", [name for name in ANSWERS if name not in KIND_QUERIES])
def test_any_other_failure_gives_no_reading(read, query):
    with pytest.raises(nvml.NvmlError, match="GPU is lost"):
        read(**{query: pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)})
