"""Builds the sdist, and from it a wheel that holds the libraries it needs. Usage: dist.py FOLDER"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# Where installers put packages, seen from the folder above that of the scripts: in environments
# and with --user, on Fedora and openEuler, on Debian, and with --target.
PACKAGE_FOLDERS = [
    f"lib/{PYTHON}/site-packages",
    f"lib64/{PYTHON}/site-packages",
    f"lib/{PYTHON}/dist-packages",
    "lib/python3/dist-packages",
    ".",
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def unpack(wheel: Path) -> Path:
    run_module("wheel", "unpack", "--dest", wheel.parent / "unpacked", wheel)
    return only(wheel.parent / "unpacked", "*")


def restore_program(tree: Path) -> None:
    """auditwheel puts a Python script in the program's place. That starts an interpreter for each
    command, fails after `pip install --user`, and hides from `run` which environment it is in."""
    program = only(tree, "*.data/scripts/opscope")
    (tree / "opscope.scripts/opscope").replace(program)
    (tree / "opscope.scripts").rmdir()
    search = ":".join(f"$ORIGIN/../{folder}/opscope.libs" for folder in PACKAGE_FOLDERS)
    output_of("patchelf", "--force-rpath", "--set-rpath", search, program)


def notices_of(library: Path) -> list[Path]:
    """The licence files of the system's package that has the library."""
    if shutil.which("dpkg-query"):
        owner = output_of("dpkg-query", "--search", f"*/{library.parent.name}/{library.name}")
        return [Path("/usr/share/doc", owner.partition(":")[0], "copyright")]
    listed = output_of("rpm", "--query", "--licensefiles", "--file", library)
    return [Path(line) for line in listed.splitlines() if line.startswith("/")]


def add_notices(tree: Path, plain_program: Path) -> None:
    """The licences of ISA-L and zstd ask that their notices go with each binary copy."""
    linked = [Path(path) for path in re.findall(r"=> (/\S+)", output_of("ldd", plain_program))]
    originals = {path.name.partition(".")[0]: path.resolve() for path in linked}
    for bundled in (tree / "opscope.libs").iterdir():
        name = bundled.name.partition(".")[0].rpartition("-")[0]  # less auditwheel's hash
        notices = notices_of(originals[name])
        if not notices and name != "libsqlite3":  # which is in the public domain
            sys.exit(f"{originals[name]} has no licence file; build with the system's package")
        folder = only(tree, "*.dist-info") / "licenses" / name
        folder.mkdir()
        for notice in notices:
            shutil.copyfile(notice, folder / notice.name)


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        plain, repaired = Path(scratch, "plain"), Path(scratch, "repaired")
        # Without isolation, CMake finds CUPTI's headers among the packages that come with PyTorch.
        run_module("build", "--no-isolation", "--outdir", plain, ROOT)
        run_module("auditwheel", "repair", "--wheel-dir", repaired, only(plain, "*.whl"))
        tree = unpack(only(repaired, "*.whl"))
        restore_program(tree)
        add_notices(tree, unpack(only(plain, "*.whl")) / "opscope/bin/opscope")
        output.mkdir(parents=True, exist_ok=True)
        shutil.copy(only(plain, "*.tar.gz"), output)
        run_module("wheel", "pack", "--dest-dir", output, tree)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
