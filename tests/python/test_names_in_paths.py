"""No name from a profile or of a worker leads out of the output folder."""

import os
import socket
import warnings
from pathlib import Path

import pytest

import opscope
from ascend_jobs import Job, install_msprof
from cluster_jobs import Job as Ranks
from frozen import unpack
from support import cli, negate, only

NAME = "../../strayed"


def strays():
    return [path for path in Path().rglob("*strayed*") if path.parts[:3] != ("a", "b", "out")]


@pytest.mark.parametrize("facade", [opscope, opscope.npu], ids=["torch", "npu"])
@pytest.mark.parametrize("worker", [NAME, "absolute", "..", None])
def test_worker_and_host_names(facade, worker, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: NAME)
    monkeypatch.setenv("RANK", NAME)
    worker = os.path.abspath("strayed") if worker == "absolute" else worker
    with facade.profile(on_trace_ready=facade.tensorboard_trace_handler("a/b/out", worker)) as prof:
        negate()
    assert prof.trace_path.parent == prof.capture_path.parent == Path("a/b/out").absolute()
    assert not strays()


def test_a_flight_recorders_folders(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: NAME)
    with opscope.flight_recorder("a/b/out") as flight:
        negate()
        flight.dump()
        flight.wait_for_saves()
        assert only(flight.saves).parent == Path("a/b/out").absolute()
    assert not strays()


def test_names_inside_traces():
    job = Ranks(ranks=2, steps=range(2)).write(host_name=NAME, traceName=NAME, trace_id=NAME)
    Ranks(ranks=1, steps=range(2)).write("odd", distributedInfo={"rank": NAME}, host_name=NAME)
    for folder in (job, "odd"):
        cli("analyse", folder, "-o", "a/b/out")
        cli("cluster", folder, "-o", "a/b/out")
    assert not list(Path().rglob("*strayed*"))
    assert (os.listdir("a"), os.listdir("a/b")) == (["b"], ["out"])


def test_a_capture_names_no_companion_in_another_folder():
    file = only(unpack("killed").glob("*.opscope"))
    Path("killed/kineto.json").rename("eto.json")
    file.write_bytes(file.read_bytes().replace(b"kineto.json", b"../eto.json"))
    with pytest.raises(opscope.CaptureError, match="damaged"):
        opscope.load("killed")


def test_a_link_in_a_tables_place_is_replaced_and_not_followed():
    Path("out").mkdir()
    Path("notes").write_text("mine")
    Path("out/trace_view.json").symlink_to("../notes")
    cli("analyse", unpack("killed"), "-o", "out")
    assert Path("notes").read_text() == "mine"


def test_simplification_follows_no_link_out_of_the_capture(monkeypatch):
    install_msprof(monkeypatch)
    capture = Job(5).write("job_ascend_pt", is_exported=False)
    cann = only(capture.glob("PROF_*"))
    for side in ("host", only(cann.glob("device_*")).name):
        for path in (cann / side / "data/raw", cann / "prepared" / side / "summary/notes"):
            path.parent.mkdir(parents=True)
            path.touch()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        opscope.npu.analyse(capture)
    (cann / "host").rename("elsewhere")
    (cann / "host").symlink_to(Path("elsewhere").absolute())
    opscope._core.simplify(os.fsencode(capture))
    assert not list(cann.glob("device_*/summary"))
    assert Path("elsewhere/summary/notes").exists()
