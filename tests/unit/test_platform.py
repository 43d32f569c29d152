"""A node's platform has what a saved process depends on, and nothing else."""

import os

from slackwater.agent.checkpoint.platform import cpu_features, this_platform


def test_only_instruction_sets_count_on_x86():
    cpuinfo = (
        "flags\t\t: fpu vme sse4_2 ssse3 ss ssbd avx2 avx512_vnni hypervisor vmx ibrs md_clear hwp amx_tile\n"
        "vmx flags\t: ept aes\nbugs\t\t: spectre_v1\n"
    )
    assert cpu_features(cpuinfo) == ["amx_tile", "avx2", "avx512_vnni", "fpu", "sse4_2", "ssse3"]


def test_only_instruction_sets_count_on_arm():
    assert cpu_features("Features\t: fp asimd evtstrm cpuid sve2 ssbs\n") == ["asimd", "fp", "sve2"]


def test_an_extension_counts_if_every_cpu_has_it():
    assert cpu_features("flags : avx2 avx512f\n\nflags : avx2\n") == ["avx2"]
    assert cpu_features("") == []


def test_the_platform_is_read_from_the_node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert this_platform("containerd").criu == ""

    (tmp_path / "criu").write_text("#!/bin/sh\necho 'Version: 4.1.1'; echo 'GitID: v4.1'\n")
    (tmp_path / "criu").chmod(0o755)
    found = this_platform("containerd")

    assert (found.criu, found.runtime, found.kernel) == ("4.1.1", "containerd", os.uname().release)
    assert found.cpu_features
