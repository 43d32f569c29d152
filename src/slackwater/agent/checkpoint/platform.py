"""What a saved process depends on in this node."""

import os
import re
import subprocess
from pathlib import Path

from slackwater.api.images import Platform

# Only what a program can detect and then execute. The kernel lists hundreds of other flags, for bugs, power
# and virtualisation, which differ between nodes that run the same programs. arm64 lists few such.
_X86_EXTENSIONS = re.compile(
    r"""
    3dnow\w* | abm | adx | aes | amx_\w+ | apx\w* | avx\w* | bmi[12] | cldemote | clflush(opt)? | clwb
    | clzero | cmov | cmpccxadd | cx8 | cx16 | f16c | fma4? | fpu | fsgsbase | fxsr | gfni | lahf_lm
    | mmx(ext)? | movbe | movdir(i|64b) | mwaitx | ospke | pclmulqdq | pni | popcnt | prefetchi | rdpid
    | rdpru | rdrand | rdseed | rdtscp | rtm | serialize | sha_ni | sha512 | sm[34] | ss?se\w* | tbm
    | tsxldtrk | user_shstk | vaes | vpclmulqdq | waitpkg | xgetbv1 | xop | xsave(c|opt)?
    """,
    re.VERBOSE,
)
_ARM_OTHER_FLAGS = {"cpuid", "csv2", "csv3", "evtstrm", "ssbs"}


def this_platform(runtime: str) -> Platform:
    system = os.uname()
    return Platform(
        architecture=system.machine,
        cpu_features=" ".join(cpu_features(Path("/proc/cpuinfo").read_text())),
        kernel=system.release,
        criu=_criu_version(),
        runtime=runtime,
    )


def cpu_features(cpuinfo: str) -> list[str]:
    """Those that every CPU has, since a process may run on any."""
    each_cpu = [
        {flag for flag in flags.split() if _is_extension(key, flag)}
        for key, flags in re.findall(r"^(flags|Features)[ \t]*:(.*)", cpuinfo, re.MULTILINE)
    ]
    return sorted(set.intersection(*each_cpu)) if each_cpu else []


def _is_extension(key: str, flag: str) -> bool:
    return bool(_X86_EXTENSIONS.fullmatch(flag)) if key == "flags" else flag not in _ARM_OTHER_FLAGS


def _criu_version() -> str:
    """Empty if there is no CRIU that runs, which the trial then reports."""
    try:
        said = subprocess.run(["criu", "--version"], capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    found = re.search(r"Version: (\S+)", said.stdout)
    return found[1] if found else ""
