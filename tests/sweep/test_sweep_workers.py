"""Sweeps on real processes, and on a Dask cluster that these tests start on loopback."""

import multiprocessing
import signal
import socket
import sys
from functools import partial
from pathlib import Path

import pytest
from sweeping import OUT, SWEEP, dying, runs, write_inputs

from returnci.sweep import jobs, pools
from returnci.sweep.sweep_folder import SweepFolder


@pytest.fixture(autouse=True)
def inputs(cli):
    write_inputs()


def start_cluster(workers):
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def cluster():
    """One worker process, which its nanny replaces if it dies."""
    with start_cluster(1) as running:
        yield running


@pytest.fixture(params=["local", "dask"])
def where(request):
    if request.param == "local":
        return ("--workers", 1)
    return ("--scheduler", request.getfixturevalue("cluster").scheduler_address)


def kill(monkeypatch, times):
    log = Path("deaths").resolve()
    log.touch()
    monkeypatch.setattr(jobs, "evaluate", partial(dying, log, times))
    return log


def test_an_interrupt_and_a_dead_worker_lose_no_point(cli, monkeypatch, where):
    save, children = SweepFolder.save, set(multiprocessing.active_children())

    def interrupting(*arguments):
        save(*arguments)
        signal.default_int_handler(signal.SIGINT, None)

    with monkeypatch.context() as patch:
        patch.setattr(SweepFolder, "save", interrupting)
        assert "Interrupted. 1 of 4 points are saved" in cli(*SWEEP, *where, code=130).stderr
    assert set(multiprocessing.active_children()) <= children
    (first,) = (OUT / "points").iterdir()
    inode = first.stat().st_ino

    deaths = kill(monkeypatch, times=1)
    assert cli.json(*SWEEP, *where)["points"] == runs(cli)
    assert deaths.read_text() == "x"
    assert first.stat().st_ino == inode


def test_a_point_that_always_kills_its_worker_fails_alone(cli, monkeypatch):
    deaths = kill(monkeypatch, times=9)
    points = cli.json(*SWEEP, "--workers", 2, code=2)["points"]
    assert ["report" in point for point in points] == [True, True, False, True]
    assert "its worker died twice" in points[2]["error"]
    assert deaths.read_text() == "xx"


def test_a_worker_of_another_version_is_refused(cli, monkeypatch, cluster):
    monkeypatch.setattr(pools, "__version__", "99")
    arguments = (*SWEEP, "--scheduler", cluster.scheduler_address)
    assert "the scheduler at tcp://127.0.0.1" in cli.error(*arguments)
    require = pools._require_version

    def only(named):
        return lambda version, holder: named in holder and require(version, holder)

    monkeypatch.setattr(pools, "_require_version", only("the worker"))
    assert "the worker at tcp://127.0.0.1" in cli.error(*arguments)
    # One that joins between two checks is caught by its report.
    monkeypatch.setattr(pools, "_require_version", only("a worker"))
    assert "Install returnci==99 on every worker" in cli.error(*arguments)
    assert not (OUT / "points").exists()


def test_a_cluster_with_no_workers_does_not_hang(cli, monkeypatch):
    monkeypatch.setattr(pools, "PATIENCE", 0)
    with start_cluster(0) as empty:
        assert "has had no workers" in cli.error(*SWEEP, "--scheduler", empty.scheduler_address)


def test_an_unreachable_scheduler_is_refused(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(pools, "CONNECT", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Held, so that nothing else can listen there.
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "no Dask scheduler answered" in cli.error(*SWEEP, "--scheduler", address)


def test_a_scheduler_without_returnci_is_named(cli, monkeypatch, cluster):
    monkeypatch.setattr(pools, "_version_probe", lambda: lambda: None)
    error = cli.error(*SWEEP, "--scheduler", cluster.scheduler_address)
    assert "the scheduler at" in error and "has no returnci" in error


def test_a_listener_that_dask_cannot_talk_to_is_not_called_absent(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(pools, "CONNECT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        error = cli.error(*SWEEP, "--scheduler", f"tcp://127.0.0.1:{mute.getsockname()[1]}")
    assert "something answers there" in error and "another version" in error


def test_without_dask_the_error_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in cli.error(*SWEEP, "--scheduler", "tcp://127.0.0.1:0")
