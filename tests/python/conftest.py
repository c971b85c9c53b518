import functools

import pytest
import torch
from hypothesis import settings

import opscope
from workloads import WORKLOADS

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPSCOPE_DIR", str(tmp_path / "scratch"))
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setattr(opscope._problems, "_already_said", set())


@functools.cache
def warmed_up(name):
    step = WORKLOADS[name]()
    step()
    step()
    return step


@pytest.fixture(params=list(WORKLOADS))
def workload(request):
    return warmed_up(request.param)


@pytest.fixture
def train():
    return warmed_up("train")
