import itertools
import threading
import time

import pytest

from feedmill.runtime import parallel


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert [thread for thread in threading.enumerate() if thread.name == "feedmill"] == []


@pytest.mark.parametrize("workers", [1, 2, 9])
def test_nested_calls_keep_order_and_never_exceed_the_workers(workers):
    lock, running, most = threading.Lock(), 0, 0

    def square(number):
        nonlocal running, most
        with lock:
            running += 1
            most = max(most, running)
        time.sleep(number % 3 / 5000)
        with lock:
            running -= 1
        return number * number

    def task(start):
        streams = (iter(range(i, i + 5)) for i in range(start, start + 20, 5))
        squares = list(parallel.ordered(square, parallel.flattened(streams, lambda _: 1, 2)))
        with parallel.waiting():
            time.sleep(0.001)
        return squares

    with parallel.limited_to(workers):
        results = parallel.run_tasks(task, range(0, 400, 20))
    assert list(itertools.chain(*results)) == [number * number for number in range(400)]
    assert most <= workers


def test_one_task_spreads_over_every_worker():
    together = threading.Barrier(4, timeout=30)
    with parallel.limited_to(4):
        (places,) = parallel.run_tasks(
            lambda _: list(parallel.ordered(lambda _: together.wait(), range(4))), [0]
        )
    assert sorted(places) == [0, 1, 2, 3]


def test_look_ahead_is_bounded_and_ends_with_the_consumer():
    drawn = itertools.count()
    results = parallel.ordered(abs, drawn, workers=3)
    assert next(results) == 0
    results.close()
    assert next(drawn) == 6


def test_the_earliest_fault_is_the_one_raised():
    def items():
        yield from (1, 0)
        raise KeyError

    results = parallel.ordered(lambda number: 1 / number, items(), workers=4)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_failed_task_stops_the_others():
    def task(number):
        if number:
            raise ValueError("the cause")
        return sum(parallel.ordered(abs, itertools.count()))

    with pytest.raises(ValueError, match="the cause"), parallel.limited_to(2):
        parallel.run_tasks(task, [0, 1])


def test_blocking_calls_overlap_beyond_the_workers_and_up_to_their_own_limit():
    together, seen = threading.Barrier(4, timeout=30), set()

    def call(number):
        with parallel.waiting(for_store=True):
            seen.add(threading.current_thread())
            together.wait()
        return number

    with parallel.limited_to(1):
        (results,) = parallel.run_tasks(lambda _: parallel.on_io_threads(call, range(80), 4), [0])
    assert results == list(range(80))
    assert len(seen) == 4
    assert not any(thread.is_alive() for thread in seen)


def test_a_failed_task_cancels_the_blocking_calls_of_the_others():
    calling = threading.Event()

    def retry_forever(_):
        while True:
            calling.set()
            time.sleep(0.001)
            parallel.check()

    def task(number):
        if number:
            calling.wait(30)
            raise ValueError("the cause")
        parallel.on_io_threads(retry_forever, range(3), 2)

    with pytest.raises(ValueError, match="the cause"), parallel.limited_to(2):
        parallel.run_tasks(task, [0, 1])
