"""Runs every job, each in its own processes and its own folder under the working directory.

The processes are forked, so that PyTorch is imported only once. A job's folder gets `trace`, each
rank's output and return value, and `statuses.json`.
"""

import functools
import json
import multiprocessing
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import call_jobs
import flight_jobs
import llama_jobs
import mistake_jobs
import other_model_jobs
import torch._dynamo  # Optimizers would import it in every process.
import torch.distributed as dist

SECONDS = 240


def run_rank(job, rank, ranks, folder):
    os.chdir(folder)
    with Path(f"output{rank}.txt").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ["PARITY_TRACE"] = "trace"
    torch.manual_seed(0)
    if ranks > 1:
        store, timeout = dist.FileStore("store", ranks), timedelta(seconds=SECONDS)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timeout)
    Path(f"result{rank}.json").write_text(json.dumps(job()))
    if ranks > 1:
        dist.barrier()


def run_job(job, ranks, folder):
    folder.mkdir()
    fork = functools.partial(multiprocessing.get_context("fork").Process, target=run_rank)
    processes = [fork(args=(job, rank, ranks, folder)) for rank in range(ranks)]
    deadline = time.monotonic() + SECONDS
    for process in processes:
        process.start()
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
        process.join()
    (folder / "statuses.json").write_text(json.dumps([process.exitcode for process in processes]))


if __name__ == "__main__":
    jobs = llama_jobs.JOBS | other_model_jobs.JOBS | call_jobs.JOBS | mistake_jobs.JOBS
    jobs |= flight_jobs.JOBS
    for name in sys.argv[1:] or jobs:
        run_job(*jobs[name], Path(name))
