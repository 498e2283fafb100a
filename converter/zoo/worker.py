"""The process that does one job: it reads the `Job` in one file and writes the `Reply` to another."""

import contextlib
import sys
from pathlib import Path

from converter.files import write_all
from converter.options import UsageError
from converter.zoo.cache import cache_file
from converter.zoo.jobs import Job, Measured, Reply
from converter.zoo.sources import Missing, find_data, find_model
from midlevel_tosa.errors import Refusal


def work(job: Job) -> Reply:
    try:
        return _work(job)
    except Missing as missing:
        return Reply(skipped=f"{missing.problem}.") if job.places.skip_missing else Reply(error=str(missing))
    except (Refusal, UsageError, OSError) as error:
        return Reply(error=str(error))
    except Exception as error:
        return Reply(error=f"internal error ({type(error).__name__}: {error}). Please report it with the model.")


def _work(job: Job) -> Reply:
    model, reply = find_model(job.entry, job.places), Reply()
    data_file = label_file = None
    if data := job.entry.data:
        try:
            label_file = find_data(data.label_file, job.places) if data.label_file else None
            data_file = find_data(data.file, job.places)
        except Missing as missing:
            if not job.places.skip_missing:
                raise
            reply.lacks_data = f"{missing.problem}, so the input was random and 'threshold' was not applied."
    kept = cache_file(job, model, [path for path in (data_file, label_file) if path])
    if kept and job.places.reuse:
        with contextlib.suppress(OSError, ValueError):  # absent or damaged
            reply.measured, reply.cached = Measured.model_validate_json(kept.read_bytes()), True
            return reply

    from converter.zoo.measuring import measure

    reply.measured = measure(job, model, data_file, label_file)
    if kept:
        with contextlib.suppress(Refusal):  # a cache that cannot be written only costs time
            write_all(kept.parent, {kept.name: reply.measured.model_dump_json().encode()})
    return reply


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(work(Job.model_validate_json(question.read_bytes())).model_dump_json(), "utf-8")
