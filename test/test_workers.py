"""A work queue gives its thread back in time for the next tick."""

import time

from carla_air_ros.workers import MAX_OVERRUN_S, WorkQueue


def slow(done, number):
    time.sleep(1.1 * MAX_OVERRUN_S)
    done.append(number)


def test_waiting_jobs_that_would_delay_a_tick_are_left_for_later_unless_the_queue_is_closed():
    work_queue, done = WorkQueue(), []
    for number in range(4):
        work_queue.post(slow, done, number)
    work_queue.run_until(0.0)
    assert done == [0]
    work_queue.close()
    work_queue.run_until(0.0)
    assert done == [0, 1, 2, 3]


def test_a_long_job_runs_in_slices_and_other_jobs_pass_it():
    work_queue, done = WorkQueue(), []
    work_queue.add_long_job(slow(done, number) for number in range(3))
    work_queue.add_long_job(slow(done, number) for number in (3, 4))
    work_queue.run_until(time.monotonic() + 60, lambda: bool(done))
    work_queue.post(done.append, "command")
    work_queue.run_until(time.monotonic() + 60, lambda: 1 in done)
    assert done == [0, "command", 1]
    work_queue.finish_long_jobs()
    assert done[3:] == [2, 3, 4]
