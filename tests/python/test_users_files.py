"""opscope replaces only its own files, never its input, and keeps runs on one folder apart."""

import contextlib
import fcntl
import os
import pickle
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

import cluster_jobs
import opscope
from ascend_jobs import Job, install_msprof
from frozen import unpack
from kineto_events import JOB, write_trace
from opscope._results.profile import analyse
from support import PROGRAM, cli, fingerprint, load_quietly, only, remove
from tables import OUTPUT

MANIFEST = ".opscope_manifest"


def files_in(folder):
    paths = Path(folder).iterdir()
    return {p.name: p.read_bytes() for p in paths if p.is_file() and p.name != MANIFEST}


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def other_trace(path="other.json"):
    return write_trace(JOB[:2], path)


def ascend_job(**options):
    return Job(5).write("job_ascend_pt", **{"is_exported": True} | options)


# Names that opscope chooses


def test_the_same_input_replaces_its_own_tables_in_silence():
    cli("analyse", write_trace(JOB), "-o", "out")
    said = cli("analyse", "trace.json", "-o", "out", "--export", "text").stderr
    assert "moved" not in said and not Path("out/earlier").exists()
    assert not list(Path("out").glob("*.db"))


def test_so_does_a_capture_in_its_own_folder_whatever_is_written_beside_it():
    capture = ascend_job()
    cli("analyse", capture)
    cli("export", capture, "-o", capture / "trace.json")
    before = files_in(capture / OUTPUT)
    assert not cli("analyse", capture, "--export", "text").stderr
    assert files_in(capture / OUTPUT).keys() == before.keys()
    manifest = (capture / OUTPUT / MANIFEST).read_text().splitlines()[1:]
    assert len({line.split()[0] for line in manifest}) == 1, "both runs had one input"


@pytest.mark.parametrize("second", ["other.json", "trace.json"])
def test_the_tables_of_another_input_are_kept_each_time(second):
    cli("analyse", write_trace(JOB), "-o", "out")
    first = files_in("out")
    assert "moved to out/earlier," in cli("analyse", other_trace(second), "-o", "out").stderr
    assert not Path("out/kernel_details.csv").exists()
    later = files_in("out")
    assert "moved to out/earlier/2," in cli("analyse", write_trace(JOB), "-o", "out").stderr
    assert (files_in("out/earlier"), files_in("out/earlier/2")) == (first, later)


def test_an_edited_table_is_the_users_even_with_its_old_size_and_time():
    cli("analyse", write_trace(JOB), "-o", "out")
    table = Path("out/kernel_details.csv")
    status, edited = table.stat(), table.read_bytes().replace(b"Name", b"NAME")
    table.write_bytes(edited)
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.warns(opscope.OpscopeWarning, match="1 file.*moved to out/earlier"):
        load_quietly("trace.json").export_tables("out")
    assert files_in("out/earlier") == {table.name: edited}


def test_whatever_is_in_the_way_is_kept_and_the_rest_stays():
    Path("out/trace_view.json").mkdir(parents=True)
    for name in ("trace_view.json/notes", "analyse.done", "earlier", MANIFEST):
        Path("out", name).write_text(name)
    assert "out/earlier-2," in cli("analyse", write_trace(JOB), "-o", "out").stderr
    for name in ("trace_view.json/notes", "analyse.done", MANIFEST):
        assert Path("out/earlier-2", name).read_text() == name
    Path("out/nic.csv").write_text("mine")
    cli("analyse", other_trace(), "-o", "out")
    assert (Path("out/nic.csv").read_text(), Path("out/earlier").read_text()) == ("mine", "earlier")


def test_a_set_without_a_manifest_loses_nothing():
    cli("analyse", write_trace(JOB), "-o", "out")
    before = files_in("out")
    Path("out", MANIFEST).unlink()
    cli("analyse", "trace.json", "-o", "out")
    assert not Path("out/earlier").exists(), "the same bytes need no copy"
    Path("out", MANIFEST).unlink()
    cli("analyse", other_trace(), "-o", "out")
    assert files_in("out/earlier") == before


def test_results_that_are_their_own_input_are_kept_once():
    capture = ascend_job()
    cli("analyse", capture)
    remove(capture, "FRAMEWORK", "PROF_*", f"{OUTPUT}/{MANIFEST}")
    before = files_in(capture / OUTPUT)
    with pytest.warns(opscope.OpscopeWarning, match="moved to"):
        analyse(capture)
    for _ in range(2):
        assert "moved" not in cli("analyse", capture).stderr
    assert (
        before.items()
        <= (files_in(capture / OUTPUT) | files_in(capture / OUTPUT / "earlier")).items()
    )


def test_a_file_in_another_capture_gets_a_folder_of_its_own():
    capture = ascend_job()
    cli("analyse", capture)
    before = files_in(capture / OUTPUT)
    trace = write_trace(JOB, capture / "baseline.json")
    assert cli("analyse", trace).stdout == f"{capture / OUTPUT / trace.name}\n"
    assert files_in(capture / OUTPUT) == before


def test_each_analysis_has_its_own_log():
    profile = load_quietly(write_trace(JOB))
    for _ in range(3):
        profile.export_tables("out")
    assert len(os.listdir("out/logs")) == 3


def test_the_clusters_files_are_kept_too():
    job = cluster_jobs.Job(ranks=2).write()
    for _ in range(2):
        assert not cli("cluster", job, "-o", "out").stderr
    edited, outdated = sorted(Path("out/summaries").iterdir())
    text = edited.read_text().replace("node0", "mine0")
    assert text != edited.read_text()
    edited.write_text(text)
    Path("out/cluster.html").write_text("mine")
    for rank in Path(job).iterdir():
        rank.touch()
    result = cli("cluster", job, "-o", "out")
    assert "out/earlier," in result.stderr and "out/summaries/earlier," in result.stdout
    assert Path("out/earlier/cluster.html").read_text() == "mine"
    assert files_in("out/summaries/earlier") == {edited.name: text.encode()} and outdated.exists()


def test_simplification_removes_only_what_our_msprof_made(monkeypatch):
    install_msprof(monkeypatch)
    capture = ascend_job(is_exported=False, simplifies=True)
    cann = only(capture.glob("PROF_*"))
    for side in (cann / "host", only(cann.glob("device_*"))):
        (side / "data").mkdir(parents=True)
        (side / "data/slice_0").write_text("raw")
    cli("analyse", capture)
    export = cann / "mindstudio_profiler_output"
    (export / "notes.txt").write_text("mine")
    with open(export / "l2_cache_1.csv", "a") as table:
        table.write("3,0.25,mine\n")
    analyse(capture)
    assert sorted(os.listdir(export)) == ["l2_cache_1.csv", "notes.txt"]
    assert not (cann / "msprof_1.db").exists() and len(list(cann.glob("*/data/*"))) == 2


def test_msprof_does_not_write_among_other_peoples_files(monkeypatch):
    install_msprof(monkeypatch)
    cann = only(ascend_job(is_exported=False).glob("PROF_*"))
    (cann / "analyze").mkdir()
    (cann / "analyze/communication.json").write_text("mine")
    before = fingerprint(cann)
    cli("analyse", "job_ascend_pt")
    assert fingerprint(cann) == before


def test_a_trigger_removes_only_answers():
    Path("watched").mkdir()
    Path("watched/opscope_answer_notes.json").write_text('{"mine": 1}')
    Path("watched/opscope_answer_1-2.json").write_text('{"refusal": "no"}')
    cli("trigger", "watched", "--steps", "1", "--timeout", "1ms", status=1)
    assert os.listdir("watched") == ["opscope_answer_notes.json"]


@pytest.mark.parametrize("name", [f"{OUTPUT}/notes.txt", f"{OUTPUT}/trace_view.json", "logs/mine"])
def test_a_flight_recorder_keeps_a_save_with_the_users_work_in_it(name):
    with opscope.flight_recorder("out", ring_bytes=1 << 20, max_saves=1) as recorder:
        first = recorder.dump()
        cli("analyse", first)
        (first / name).write_text("mine")
        os.utime(first / name, (time.time() + 5,) * 2)
        recorder.dump()
    assert (first / name).read_text() == "mine"


# Names that the user chooses


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_verb_writes_over_its_input(link):
    write_trace(JOB)
    for name in ("link.json", "link.html"):
        link("trace.json", name)
    other_trace()
    before = fingerprint(".")
    for command, status in [
        ("export trace.json -o trace.json", 2),
        ("export trace.json -o link.json --steps 1", 2),
        ("export link.json -o ./trace.json --max-size 1M", 2),
        ("report trace.json -o link.html", 1),
        ("report other.json --before trace.json -o link.html", 1),
    ]:
        assert "it is the input" in cli(*command.split(), status=status).stderr
    assert fingerprint(".") == before


def test_no_export_of_python_writes_over_its_input():
    profile, other = load_quietly(write_trace(JOB)), load_quietly(other_trace())
    edited = profile.events()
    edited.pop()
    before = fingerprint(".")
    for export in [
        *(profile.export, profile.export_chrome_trace, profile.export_stacks),
        *(profile.export_memory_timeline, edited.export_chrome_trace, edited.export_stacks),
        pickle.loads(pickle.dumps(profile.report())).save,
        other.report(before=profile).save,
    ]:
        with pytest.raises(ValueError, match="it is the input"):
            export("trace.json")
    assert fingerprint(".") == before


def test_the_files_of_a_folder_are_input_and_what_lies_among_them_is_not():
    capture = ascend_job()
    cli("analyse", capture)
    results = capture / OUTPUT
    ranks = cluster_jobs.Job(ranks=2).write()
    os.symlink(only(Path(unpack("killed")).glob("*.opscope")), "link.json")
    os.symlink(f"{ranks}/rank1.json", "link.html")
    for arguments in [
        (capture, "-o", results / "trace_view.json"),
        (capture, "-o", only(capture.glob("PROF_*/*/msprof_1.json"))),
        (results, "-o", results / "communication.json"),
        (results, "-o", capture / "profiler_info.json"),
        ("killed", "-o", "link.json"),
        (ranks, "--ranks", "0", "-o", f"{ranks}/rank1.json"),
    ]:
        assert "it is the input" in cli("export", *arguments, status=2).stderr
    assert "it is the input" in cli("report", ranks, "-o", "link.html", status=1).stderr
    for folder in 2 * [capture, results, "killed"]:
        cli("export", folder, "-o", f"{folder}/mine.json")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_a_replaced_file_keeps_its_mode(mode):
    profile = load_quietly(write_trace(JOB))
    for name, write in {
        "whole.json": profile.export,
        "part.json": lambda path: profile.export(path, max_size=1 << 20),
        "page.html": profile.report().save,
        "out/kernel_details.csv": lambda path: profile.export_tables("out"),
        "out/analysis.db": lambda path: profile.export_tables("out"),
    }.items():
        write(name)
        os.chmod(name, mode)
        before = os.stat(name).st_ino
        write(name)
        assert os.stat(name).st_ino != before and mode_of(name) == mode, name


# Locks


@contextlib.contextmanager
def locked(folder, kind):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def start_waiting(*arguments):
    """Returns once the program sleeps between its tries of a lock."""
    process = subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.PIPE, text=True)
    while "nanosleep" not in Path(f"/proc/{process.pid}/wchan").read_text():
        assert process.poll() is None, "it did not wait"
        time.sleep(0.002)
    return process


@pytest.mark.parametrize("part", ["", OUTPUT, f"{OUTPUT}/trace_view.json"])
def test_a_reader_waits_while_the_results_are_replaced(part):
    capture = ascend_job()
    cli("analyse", capture)
    remove(capture, "FRAMEWORK", "PROF_*")
    whole = cli("summary", capture / part).stdout
    Path("aside").mkdir()
    with locked(capture / OUTPUT, fcntl.LOCK_EX):
        for path in (capture / OUTPUT).iterdir():
            shutil.move(path, "aside")
        reader = start_waiting("summary", capture / part)
        for path in Path("aside").iterdir():
            shutil.move(path, capture / OUTPUT)
    assert reader.communicate()[0] == whole


def test_a_writer_waits_for_a_reader_and_can_be_interrupted():
    cli("analyse", write_trace(JOB), "-o", "out")
    before = files_in("out")
    with locked("out", fcntl.LOCK_SH):
        stopped, patient = (start_waiting("analyse", other_trace(n), "-o", "out") for n in "ab")
        stopped.terminate()
        stopped.communicate()
        assert stopped.returncode == -signal.SIGTERM and files_in("out") == before
    patient.communicate()
    assert patient.returncode == 0 and files_in("out/earlier") == before


def test_a_reader_waits_for_another_runs_msprof():
    cann = only(ascend_job().glob("PROF_*"))
    with locked(cann, fcntl.LOCK_EX):
        reader = start_waiting("summary", "job_ascend_pt")
    assert "npu" in reader.communicate()[0]
