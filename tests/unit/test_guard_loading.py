"""The guard as a shared library: how programs reach it, whom it lives with, and where it loads.

A loan of 1 GiB shows whether a call has passed it: the driver here would grant a terabyte.
"""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess

import pytest

from tests.testbed import gpu_guard
from tests.testbed.gpu_guard import compile_helper

LOAN = {"SLACKWATER_GPU_LOAN": str(1 << 30)}
WAYS = ("linked", "dlsym", "default", "proc_address", "proc_address_v2")
HELD, PASSED_ON = ("".join(f"{way} 0 {result}\n" for way in WAYS) for result in (2, 0))
ARM_COMPILER = "aarch64-linux-gnu-gcc"
LIBRARY = ("-shared", "-fPIC")
# Each is in both musl and glibc 2.17. Only the exhaustive tests can vouch for a new one.
IMPORTS = """__errno_location clock_gettime close connect dladdr dlerror dlopen dprintf flock free getenv
    lseek malloc memcmp memcpy memset mmap poll pthread_mutex_lock pthread_mutex_unlock
    pthread_setcancelstate recv send shutdown snprintf socket strcmp strlen strncmp strrchr syscall"""
# These can run out of host memory or handles only, or take no new memory of a card.
NO_CARD_MEMORY = (
    "Host|Ipc|Multicast|Import|Export|AddressReserve|NvSci|StreamGet|GreenCtxStream"
    r"|Graph(Create|Clone|\w+NodeSet)"
)


def run(*command, **variables):
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60, check=True)


def build_programs(directory, *flags, compiler="gcc"):
    driver = compile_helper(
        "instant_driver.c", directory / "libcuda.so.1", *LIBRARY, *flags, compiler=compiler
    )
    compile_helper("finder.c", directory / "finder", driver, "-ldl", *flags, compiler=compiler)
    compile_helper("finder.c", directory / "plugin.so", *LIBRARY, driver, "-ldl", *flags, compiler=compiler)
    compile_helper("loader.c", directory / "loader", "-ldl", *flags, compiler=compiler)
    return directory


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    return str(gpu_guard.install(tmp_path_factory.mktemp("guard")))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture
def find(built):
    def run_finder(*preloaded, **variables):
        preload = " ".join(map(str, preloaded))
        return run(built / "finder", LD_LIBRARY_PATH=built, LD_PRELOAD=preload, **variables)

    return run_finder


@pytest.mark.parametrize("copies", [1, 2])
def test_every_way_to_find_the_driver_leads_through_the_guard(find, guard, tmp_path, copies):
    assert find(**LOAN).stdout == find(guard).stdout == PASSED_ON
    assert find(*[guard, gpu_guard.build(tmp_path)][:copies], **LOAN).stdout == HELD


def test_a_plug_in_that_is_linked_to_the_driver_is_guarded_and_nothing_is_found_before(built, guard):
    assert (
        run(built / "loader", built / "plugin.so", LD_LIBRARY_PATH=built, LD_PRELOAD=guard, **LOAN).stdout
        == HELD
    )


def test_a_library_that_would_load_the_driver_on_first_use_gets_it(built, guard, tmp_path):
    unlinked = compile_helper("first_use.c", tmp_path / "first-use.so", *LIBRARY)
    for preloaded in ("", guard):
        assert (
            run(built / "loader", unlinked, LD_LIBRARY_PATH=built, LD_PRELOAD=preloaded).stdout == "0 4096\n"
        )


@pytest.mark.parametrize("by_handle", [0, 1], ids=["RTLD_NEXT", "its own handle"])
def test_another_preloaded_library_sees_the_same_calls_on_either_side(find, guard, tmp_path, by_handle):
    other = compile_helper("interposer.c", tmp_path / "other.so", *LIBRARY, f"-DBY_HANDLE={by_handle}")
    for order in ((other, guard), (guard, other)):
        assert find(*order).stderr == find(other).stderr != ""
        assert find(*order, **LOAN).stdout == HELD


@pytest.mark.exhaustive
def test_a_program_with_the_address_sanitiser_starts_and_is_guarded(guard, tmp_path):
    build_programs(tmp_path, "-fsanitize=address")
    assert run(tmp_path / "finder", LD_LIBRARY_PATH=tmp_path, LD_PRELOAD=guard, **LOAN).stdout == HELD


@pytest.mark.parametrize("loan", ["", "8Gi", "0", "-1", "9" * 30])
def test_a_loan_that_is_no_number_is_named_and_ignored(find, guard, loan):
    outcome = find(guard, SLACKWATER_GPU_LOAN=loan)
    assert outcome.stdout == PASSED_ON
    assert outcome.stderr.count(f"ignoring SLACKWATER_GPU_LOAN={loan}:") == 1


def test_it_imports_only_what_old_c_libraries_have_and_under_no_version(guard):
    listed = subprocess.check_output(["nm", "--dynamic", "--undefined-only", guard], text=True)
    kinds = {name: kind for kind, name in map(str.split, listed.splitlines())}
    assert {name for name, kind in kinds.items() if kind != "w"} <= set(IMPORTS.split())
    assert not any("@" in name for name in kinds)


def test_the_hooks_match_nvidias_header():
    (header,) = (file for file in importlib.metadata.files("nvidia-cuda-runtime") if file.name == "cuda.h")
    text, hooked = header.read_text(), gpu_guard.hooked_names()
    documented = re.findall(r"/\*\*((?:(?!\*/).)*)\*/\s*CUresult CUDAAPI (\w+)\(([^)]*)\)", text, re.DOTALL)
    plain_names = {name.split("_")[0] for name in hooked}

    can_run_out = {name for comment, name, _ in documented if "CUDA_ERROR_OUT_OF_MEMORY" in comment}
    assert "cuMemAlloc" in can_run_out
    assert {name for name in can_run_out - plain_names if not re.search(NO_CARD_MEMORY, name)} == set()
    assert {name for name in hooked if name.startswith("cu")} <= set(re.findall(r"\w+", text))
    assert max(parameters.count(",") + 1 for _, name, parameters in documented if name in plain_names) == 11


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="needs musl-tools, which `make musl` installs")
def test_a_musl_program_comes_to_no_harm(guard, tmp_path):
    loader = compile_helper("loader.c", tmp_path / "loader", compiler="musl-gcc")
    outcome = run(loader, LD_PRELOAD=guard, **LOAN)
    assert outcome.stderr == ""
    assert "did not find" not in outcome.stdout


@pytest.mark.exhaustive
def test_it_works_under_glibc_2_17(guard, tmp_path):
    package = "sysroot_linux-64=2.17" if platform.machine() == "x86_64" else "sysroot_linux-aarch64=2.17"
    options = ("--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge")
    subprocess.run(["micromamba", "create", *options, "--prefix", tmp_path / "old", package], check=True)
    (root,) = tmp_path.glob("old/*/sysroot")
    build_programs(tmp_path, f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64")
    old = (root / "lib64/ld-2.17.so", "--library-path", f"{root}/lib64:{tmp_path}")

    assert run(*old, tmp_path / "finder", LD_PRELOAD=guard).stdout == PASSED_ON
    assert run(*old, tmp_path / "finder", LD_PRELOAD=guard, **LOAN).stdout == HELD
    assert run(*old, tmp_path / "loader", tmp_path / "plugin.so", LD_PRELOAD=guard, **LOAN).stdout == HELD


@pytest.mark.exhaustive
@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")),
    reason="needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
)
def test_it_works_on_arm64_and_that_build_does_no_harm_here(find, tmp_path):
    guard = tmp_path / "guard.so"
    run("sh", gpu_guard.SOURCE_DIR / "build.sh", guard, CC=ARM_COMPILER, PATH=os.environ["PATH"])
    build_programs(tmp_path, compiler=ARM_COMPILER)
    other = compile_helper(
        "interposer.c", tmp_path / "other.so", *LIBRARY, "-DBY_HANDLE=0", compiler=ARM_COMPILER
    )

    def on_arm(preloaded, *command):
        emulator = (shutil.which("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu")
        return run(*emulator, "-E", f"LD_PRELOAD={preloaded}", *command, LD_LIBRARY_PATH=tmp_path, **LOAN)

    assert on_arm(f"{other} {guard}", tmp_path / "finder").stdout == HELD
    assert on_arm(guard, tmp_path / "loader", tmp_path / "plugin.so").stdout == HELD
    assert find(guard, **LOAN).stdout == PASSED_ON
