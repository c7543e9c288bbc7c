"""Runs checks side by side, until the deadline."""

import queue
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from machine import CASE_ERRORS, Failed, Machine, NotRun, Tally

# How long past the deadline to wait for processes that are being killed. One stuck in the driver never ends.
GRACE_SECONDS = 10


@dataclass
class Job:
    group: str
    name: str
    # It is given an empty folder, and raises if it fails.
    check: Callable[[Path], None]


def run_all(machine: Machine, jobs: list[Job]) -> Tally:
    """The groups take turns, so that each is sampled if time runs out."""
    totals = Counter(job.group for job in jobs)
    turns = zip_longest(*([job for job in jobs if job.group == group] for group in totals))
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    outcomes: queue.Queue[tuple[Job, Exception | None]] = queue.Queue()
    for each in [job for turn in turns for job in turn if job] + [None] * machine.threads:
        waiting.put(each)

    def work() -> None:
        while job := waiting.get():
            try:
                with tempfile.TemporaryDirectory() as folder:
                    job.check(Path(folder))
                outcomes.put((job, None))
            except (NotRun, *CASE_ERRORS) as error:
                outcomes.put((job, error))

    for _ in range(machine.threads):
        threading.Thread(target=work, daemon=True).start()
    tally = Tally()
    passed: Counter[str] = Counter()
    for _ in jobs:
        try:
            job, error = outcomes.get(timeout=max(0, machine.deadline + GRACE_SECONDS - time.monotonic()))
        except queue.Empty:
            tally.fail("a case", Failed("it did not end, even when killed"))
            break
        passed[job.group] += error is None
        if error and not isinstance(error, NotRun):
            tally.fail(f"{job.group} {job.name}", error)
    for group, total in totals.items():
        print(f"{group}: {passed[group]} of {total}", flush=True)
    tally.passed = passed.total()
    tally.not_run = max(0, len(jobs) - tally.passed - len(tally.failures))
    return tally
