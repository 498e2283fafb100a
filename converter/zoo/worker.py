"""The process that does one job: it reads the `Job` in one file and writes the `Reply` to another."""

import sys
from pathlib import Path

from converter.options import UsageError
from converter.zoo.cache import Shelf, may_be_cached
from converter.zoo.jobs import Job, Reply
from converter.zoo.sources import Missing, find_calibration, find_data, find_model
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
    calibration, data_files = find_calibration(job.entry, job.places)
    data_files += [path for path in (data_file, label_file) if path]
    shelf = Shelf(job, model, data_files) if may_be_cached(job) else None
    if shelf and job.places.reuse and (kept := shelf.get()):
        reply.measured, reply.cached = kept, True
        return reply

    from converter.zoo.measuring import converted, measure

    conversion = converted(job, model, calibration)
    reply.measured = measure(job, conversion, data_file, label_file)
    if shelf:
        shelf.put(reply.measured, conversion.dependencies)
    return reply


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(work(Job.model_validate_json(question.read_bytes())).model_dump_json(), "utf-8")
