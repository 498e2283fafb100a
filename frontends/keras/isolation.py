"""Reads a file in a child process, because the HDF5 library can crash or spin for ever on a damaged one."""

import faulthandler
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

from frontends.keras.layer import DAMAGED
from midlevel_tosa.errors import Refusal

_Result = TypeVar("_Result")


def isolated(read: Callable[[], _Result], seconds: int) -> _Result:
    """The limit is on processor time, so a busy machine does not cause a refusal."""
    if not hasattr(os, "fork"):
        return read()
    source, sink = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child needs no other thread
        child = os.fork()
    if not child:
        os.close(source)
        _answer(read, seconds, sink)
    os.close(sink)
    try:
        with open(source, "rb") as pipe:
            outcome: _Result | Exception = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        problem = f"the file is damaged: reading it crashed, or passed the limit of {seconds} s"
        raise Refusal(problem, DAMAGED) from None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _answer(read: Callable[[], object], seconds: int, sink: int) -> NoReturn:
    try:
        import resource

        # A crash leaves no core file and prints nothing.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            outcome = read()
        except Exception as error:
            outcome = error
        with open(sink, "wb") as pipe:
            pickle.dump(outcome, pipe, pickle.HIGHEST_PROTOCOL)
    finally:
        os._exit(0)
