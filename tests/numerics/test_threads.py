import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import longmix
from longmix.numerics.threads import in_parallel, keeping_interrupts, serial_blas


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_large_fit_gives_the_same_numbers_on_any_number_of_threads(family, monkeypatch):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(20_000), 4)
    y = rng.normal(size=20_000)[subject] + rng.logistic(size=len(subject))
    data = pd.DataFrame(
        {"id": subject, "t": np.tile(np.arange(4), 20_000), "y": y if family == "gaussian" else y > 0}
    )
    tables = []
    for threads in (1, 3):
        monkeypatch.setattr("longmix.numerics.threads.n_threads", lambda threads=threads: threads)
        tables.append(longmix.fit("y ~ t + (1 | id)", data, family=family).coefficients)
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_a_fit_of_many_outcomes_is_shared_out_although_its_subjects_are_few(monkeypatch):
    rng, subject = np.random.default_rng(1), np.repeat(np.arange(600), 5)
    t, effects = rng.uniform(size=len(subject)), rng.normal(size=(2, 600, 6))[:, subject]
    y = effects[0] + 2 * effects[1] * t[:, None] + 0.3 * rng.normal(size=(len(t), 6))
    data, fits = pd.DataFrame(y, columns=list("abcdef")).assign(id=subject, t=t), []
    for threads in (1, 3):
        monkeypatch.setattr("longmix.numerics.threads.n_threads", lambda threads=threads: threads)
        fits.append(longmix.fit("a, b, c, d, e, f ~ t + I(t^2) + I(t^3) + (1 + t | id)", data))
    assert len(fits[0].estimate.solution.optima[0].deviance._shares) > 1
    pd.testing.assert_frame_equal(*(fit.variances for fit in fits), check_exact=True)


def test_a_task_may_start_tasks_of_its_own(monkeypatch):
    monkeypatch.setattr("longmix.numerics.threads.n_threads", lambda: 2)
    assert list(in_parallel(lambda n: sum(in_parallel(abs, [n, -n])), range(8))) == list(range(0, 16, 2))


def blas_threads():
    return {blas["num_threads"] for blas in threadpool_info() if blas["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    """Set as an environment variable would: by no thread that is still running."""
    before = max(blas_threads())

    def set_to(count):
        (thread := threading.Thread(target=threadpool_limits, args=(count, "blas"))).start()
        thread.join()

    set_to(3)
    yield
    set_to(before)


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_is_held_until_the_last_of_two_threads_leaves():
    first, second = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_fits_from_several_threads_agree_and_leave_the_process_as_it_was(base):
    def fitted(k):
        return longmix.fit(f"y ~ I(t + {k}) + arm + (1 + t | id)", base).loglik

    alone, filters = fitted(0), list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(fitted, range(100))) == pytest.approx([alone] * 100)
    assert (blas_threads(), warnings.filters) == ({3}, filters)


def test_few_tasks_run_once_nobody_takes_their_answers(monkeypatch):
    monkeypatch.setattr("longmix.numerics.threads.n_threads", lambda: 2)
    ran = []
    answers = in_parallel(ran.append, range(10_000))
    next(answers)
    assert list(in_parallel(abs, [-1, -2])) == [1, 2]  # these queue behind them
    assert len(ran) < 100


def test_an_interrupt_that_a_finaliser_drops_arrives_after_all():
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), keeping_interrupts():
        doomed = set()
        _watching = weakref.ref(doomed, interrupted)
        del doomed
        for _ in range(3000):
            time.sleep(0.01)
