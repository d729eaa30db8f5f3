import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import cloudpickle
import numpy as np
import pytest

from longmix import LongmixError, status
from longmix.studies import progress, runner
from longmix.studies.job import attempt, stream
from longmix.studies.runner import Runner

HERE = Runner(workers=1)


@dataclass(frozen=True)
class Draws:
    """Two random numbers a task, then the process and the copy of the job that made them."""

    tasks: int = 40
    data: float = 0.0
    stop_at: int = -1
    pause: float = 0.0
    ran: list = field(default_factory=list)

    @property
    def shape(self):
        return self.tasks, 4

    def identity(self):
        return {"data": np.array([self.data]), "replicates": self.tasks}

    def run(self, task, seed):
        self.ran.append(task)
        time.sleep(self.pause)
        if task == self.stop_at:
            raise KeyboardInterrupt
        if task % 10 == 3:
            raise LongmixError("unlucky")
        return np.r_[self.data + stream(seed, task).random(2), os.getpid(), len(self.ran) == 1]


@pytest.fixture(autouse=True)
def _workers_need_not_import_this_file():
    if module := sys.modules.get(__name__):
        cloudpickle.register_pickle_by_value(module)


def test_failures_are_counted_with_their_reason():
    ledger = HERE.run(Draws(), 1)
    assert set(ledger.failures.values()) == {"unlucky"}
    assert list(np.flatnonzero(~ledger.succeeded)) == [3, 13, 23, 33]
    assert np.isnan(ledger.values[3]).all()


def test_workers_give_the_serial_result_and_receive_the_job_once():
    serial, parallel = HERE.run(Draws(), 1), Runner(workers=2).run(Draws(pause=0.01), 1)
    np.testing.assert_array_equal(parallel.values[:, :2], serial.values[:, :2])
    assert parallel.failures == serial.failures
    _, _, processes, fresh = parallel.values[parallel.succeeded].T
    assert os.getpid() not in processes
    assert fresh.sum() <= 2


def _alive(process):
    try:
        os.kill(int(process), 0)
    except ProcessLookupError:
        return False
    return True


def test_runs_in_two_threads_keep_their_own_workers_and_leave_none():
    with ThreadPoolExecutor() as threads:
        ledgers = list(threads.map(lambda data: Runner(workers=2).run(Draws(data=data), 1), [0.0, 5.0]))
    for ledger, data in zip(ledgers, [0.0, 5.0], strict=True):
        np.testing.assert_array_equal(ledger.values[:, :2], HERE.run(Draws(data=data), 1).values[:, :2])
        assert not any(map(_alive, ledger.values[ledger.succeeded, 2]))


@dataclass(frozen=True)
class Troubled(Draws):
    trouble: Callable = print

    def run(self, task, seed):
        self.trouble()
        return super().run(task, seed)


def test_a_task_may_print():
    assert Runner(workers=2).run(Troubled(), 1).done.all()


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [(lambda: os._exit(9), LongmixError, "was killed"), (lambda: 1 / 0, ZeroDivisionError, "by zero")],
)
def test_a_worker_that_dies_or_raises_ends_the_run(trouble, error, message):
    with pytest.raises(error, match=message):
        Runner(workers=2).run(Troubled(trouble=trouble), 1)


def test_a_short_job_starts_no_workers_and_says_nothing(capsys):
    ledger = Runner().run(Draws(), 1)
    assert set(ledger.values[ledger.succeeded, 2]) == {os.getpid()}
    assert capsys.readouterr() == ("", "")


def test_a_long_job_moves_to_every_core(monkeypatch):
    moved = []

    def on_cores(job, tasks, seed, workers):
        moved.append(workers)
        yield from (attempt(job, task, seed) for task in tasks)

    monkeypatch.setattr(runner, "TRIAL_SECONDS", 0.01)
    monkeypatch.setattr(runner, "WORTH_MOVING_SECONDS", 0.02)
    monkeypatch.setattr("longmix.studies.workers.on_cores", on_cores)
    job = Draws(pause=0.004)
    Runner().run(job, 1)
    assert (moved, job.ran) == ([None], list(range(40)))


def test_progress_shows_failures_and_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    HERE.run(Draws(), 1)
    first, last = capsys.readouterr().err.splitlines()
    assert first.endswith("s left")
    assert last.startswith("longmix: 40 of 40 fits, 4 failed, in ")


def test_an_interrupted_run_resumes_with_its_own_seed(tmp_path):
    saving = replace(HERE, checkpoint=tmp_path / "run.npz")
    with pytest.raises(KeyboardInterrupt):
        saving.run(Draws(stop_at=25), None)
    job = Draws()
    resumed = saving.run(job, None)
    whole = HERE.run(Draws(), resumed.seed)
    assert job.ran == list(range(25, 40))
    np.testing.assert_array_equal(resumed.values[:, :2], whole.values[:, :2])
    assert resumed.failures == whole.failures


@pytest.mark.parametrize(
    ("job", "seed", "cause"),
    [(Draws(data=1e-9), 1, "data"), (Draws(41), 1, "replicates"), (Draws(), 2, "seed")],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, job, seed, cause):
    saving = replace(HERE, checkpoint=tmp_path / "run.npz")
    saving.run(Draws(), 1)
    before = saving.checkpoint.read_bytes()
    with pytest.raises(LongmixError, match=f"differs in {cause}"):
        saving.run(job, seed)
    assert saving.checkpoint.read_bytes() == before


@pytest.mark.parametrize("kind", ["text", "empty", "cut short", "an array", "other arrays"])
def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path, kind):
    path = tmp_path / "run.npz"
    saving = replace(HERE, checkpoint=path)
    saving.run(Draws(), 1)
    whole = path.read_bytes()
    with path.open("wb") as file:
        {
            "text": lambda: file.write(b"id,egfr\n1,50\n"),
            "empty": lambda: None,
            "cut short": lambda: file.write(whole[:-200]),
            "an array": lambda: np.save(file, np.ones(3)),
            "other arrays": lambda: np.savez(file, header=np.array([{}], dtype=object)),
        }[kind]()
    before = path.read_bytes()
    with pytest.raises(LongmixError, match="not a longmix checkpoint"):
        saving.run(Draws(), 1)
    assert path.read_bytes() == before


def test_a_bad_checkpoint_path_fails_before_any_work(tmp_path):
    job = Draws()
    with pytest.raises(LongmixError, match="no folder"):
        replace(HERE, checkpoint=tmp_path / "absent" / "run.npz").run(job, 1)
    assert job.ran == []


@pytest.mark.parametrize("wanted", [True, False])
def test_a_terminal_sees_that_the_first_fit_is_under_way(monkeypatch, capsys, wanted):
    monkeypatch.setattr(status, "QUIET_SECONDS", 0)
    monkeypatch.setattr(status, "REDRAW_SECONDS", 0.001)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    replace(HERE, progress=wanted).run(Draws(1, pause=0.5), 1)
    assert ("longmix: running the first fit" in capsys.readouterr().err) == wanted
