"""Each way of installing works in a fresh environment outside the checkout.

`make test-dist` builds the packages, and names their folder in OPSCOPE_TEST_DIST. The ways that
start from the repository take its last commit.
"""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import opscope
from gpu_trace import write_trace
from shells import assert_completes
from support import ROOT, build_c_program, only, read_csv, read_json, run, slices, write_script

DIST = os.environ.get("OPSCOPE_TEST_DIST", "")
BUNDLED = {"libisal", "libsqlite3", "libzstd"}
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DIST, reason="make test-dist runs this")]


def built(pattern):
    return only(Path(DIST).glob(pattern))


def install(requirement, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-cache-dir", requirement, timeout=1800)
    return folder


def packages_of(environment):
    return only(environment.glob("lib/python*/site-packages"))


def lend_pytorch(environment):
    """Links to all that is installed beside it, but for opscope. A download would take minutes."""
    lent = environment / "lent"
    lent.mkdir()
    for entry in Path(torch.__file__).parents[1].iterdir():
        if not entry.name.startswith("opscope"):
            (lent / entry.name).symlink_to(entry)
    (packages_of(environment) / "lent.pth").write_text(f"{lent}\n")


def assert_builds_the_c_example(prefix):
    build_c_program(ROOT / "examples/ranges.c", "ranges", prefix)
    assert f"=> {prefix}/" in run("ldd", "ranges").stdout
    run("./ranges", "capture", "trace.json")
    assert len(slices(read_json("trace.json"), "user_annotation")) == 4


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Empty, so that the bridge is compiled against the first package that is tried."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment with the wheel and nothing else."""
    return install(built("*.whl"), tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cmake")
    clone, build = folder / "clone", folder / "clone/build/c"
    run("git", "clone", "--quiet", ROOT, clone)
    run("cmake", "-S", clone, "-B", build)
    run("cmake", "--build", build, "-j", os.cpu_count(), timeout=1800)
    run("cmake", "--install", build, "--prefix", folder / "prefix")
    shutil.rmtree(clone)
    return folder / "prefix"


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_the_demo(source, tmp_path, cache):
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else built(source)
    environment = install(requirement, tmp_path / "environment")
    lend_pytorch(environment)
    script = shutil.copy(ROOT / "examples/transformer.py", ".")
    command = environment / "bin/opscope", "run", "-o", "demo", "--shapes", "--tables", script
    # On this path there is no python3 that has opscope, so the program must find its own.
    result = run(*command, env={"XDG_CACHE_HOME": str(cache), "PATH": os.defpath})
    assert "Warning" not in result.stderr
    assert only(cache.glob("opscope/bridge-*.so"))
    rows = read_csv(only(Path("demo").glob("*/*/operator_details.csv")))
    assert sum(row["Name"] == "aten::embedding" for row in rows) == 20


def test_the_wheel_analyses_without_pytorch(bare):
    assert "No module named" in run(bare / "bin/python", "-c", "import torch", status=1).stderr
    write_trace(Path("trace.json"), 200_000)
    run(bare / "bin/opscope", "export", "trace.json", "-o", "trace.json.zst")
    run(bare / "bin/python", "-m", "opscope", "export", "trace.json.zst", "-o", "trace.json.gz")
    run(bare / "bin/opscope", "analyse", "trace.json.gz", "-o", "tables")
    kernels = len(slices(read_json("trace.json"), "kernel"))
    assert len(read_csv("tables/kernel_details.csv")) == kernels > 0
    script = """
        import opscope
        events = opscope.load("tables/ascend_pytorch_profiler_0.db").events()
        print(sum(event.activity_type == "kernel" for event in events))
    """
    assert int(run(bare / "bin/python", write_script(script)).stdout) == kernels


def assert_uses_its_own_libraries(binary, folder):
    found = dict(re.findall(r"(lib[a-z0-9]+)\S* => (\S+)", run("ldd", binary).stdout))
    assert {name for name, path in found.items() if path.startswith(f"{folder}/")} >= BUNDLED
    assert found.keys() <= BUNDLED | {"libopscope", "libz", "libc", "libm", "libdl", "libpthread"}


def test_the_wheel_takes_no_bundled_library_from_the_system(bare):
    package = packages_of(bare) / "opscope"
    for binary in (bare / "bin/opscope", package / "bin/opscope", *package.rglob("*.so")):
        assert_uses_its_own_libraries(binary, bare)


@pytest.mark.parametrize("option", ["--target", "--prefix"])
def test_the_program_finds_them_outside_an_environment(option, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--ignore-installed"]
    run(*pip, option, tmp_path / "there", built("*.whl"))
    assert_uses_its_own_libraries(tmp_path / "there/bin/opscope", tmp_path / "there")


def test_the_wheels_metadata_and_notices():
    assert built("*.whl").name.startswith(f"opscope-{opscope.__version__}-")
    assert "-manylinux" in built("*.whl").name
    with zipfile.ZipFile(built("*.whl")) as wheel:
        info = zipfile.Path(wheel, f"opscope-{opscope.__version__}.dist-info/")
        assert "License-Expression: Apache-2.0" in (info / "METADATA").read_text()
        assert (info / "licenses/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
        for library in ("libisal", "libzstd"):
            notices = [path.read_text() for path in (info / "licenses" / library).iterdir()]
            assert "Redistributions in binary form" in "".join(notices)


def test_mypy_sees_the_wheels_types(bare):
    script = write_script("import opscope\nrank: str = opscope.load('trace.json').rank\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", bare / "bin/python"]
    error, _ = run(*mypy, script, status=1).stdout.splitlines()
    assert 'script.py:2: error: Incompatible types in assignment (expression has type "int' in error


def test_c_programs_build_against_the_wheel(bare):
    assert_builds_the_c_example(packages_of(bare) / "opscope")


def test_c_programs_build_against_cmakes_prefix(prefix):
    assert_builds_the_c_example(prefix)
    assert "count primes" in run(prefix / "bin/opscope", "summary", "capture").stdout


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_cmakes_prefix_completes(shell, prefix):
    assert_completes(shell, prefix)
