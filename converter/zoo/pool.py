"""Runs each job in a process of its own, so that a crash or a hang costs only that job."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from converter.zoo.jobs import Job, Reply, Result

_POLL_SECONDS = 0.02


class _Running:
    def __init__(self, job: Job, timeout: float) -> None:
        self._job, self._timeout, self._start = job, job.entry.timeout or timeout, time.monotonic()
        self._temporary = tempfile.TemporaryDirectory(prefix="tosa-convert-", ignore_cleanup_errors=True)
        self._folder = folder = Path(self._temporary.name)
        (folder / "job").write_text(job.model_dump_json(), "utf-8")
        command = [sys.executable, "-P", "-m", "converter.zoo.worker", str(folder / "job"), str(folder / "reply")]
        # A killed worker cannot clean up, so its temporary files go in our folder.
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "TMPDIR": str(folder)}
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
            )

    def result(self) -> Result | None:
        status, seconds = self._process.poll(), time.monotonic() - self._start
        if status is None:
            if seconds < self._timeout:
                return None
            reply = Reply(error=f"timed out after {self._timeout:g} s. If the model is only slow, raise 'timeout'.")
        else:
            try:
                reply = Reply.model_validate_json((self._folder / "reply").read_bytes())
            except (OSError, ValueError):
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                last = (self._folder / "log").read_text("utf-8", "replace").strip().splitlines()[-1:]
                reply = Reply(error=" ".join([f"crashed ({cause}).", *last]))
        return Result(self._job, reply, seconds)

    def close(self) -> None:
        """Also ends any compiler or emulator that the worker started."""
        if hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._temporary.cleanup()


def run_all(jobs: Sequence[Job], workers: int, timeout: float) -> Generator[Result, None, None]:
    """The results as they come."""
    waiting, running = list(reversed(jobs)), list[_Running]()
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                running.append(_Running(waiting.pop(), timeout))
            time.sleep(_POLL_SECONDS)
            for item in running[:]:
                if result := item.result():
                    item.close()
                    running.remove(item)
                    yield result
    finally:
        for item in running:
            item.close()
