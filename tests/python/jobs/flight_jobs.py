"""Waits, and what a trainer does to its buffers before them, rightly and wrongly."""

import os
import signal
import threading
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import h5py
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from call_jobs import in_a_step

RAW = torch.ops._c10d_functional


def kill_once_both_wait():
    """Each rank's first wait is for the barrier before the step."""

    def waits(rank):
        with suppress(OSError, KeyError), h5py.File(f"trace/rank{rank}.h5", locking=False) as file:
            return len(file["waits"])

    while waits(dist.get_rank()) != 2:
        time.sleep(0.02)
    Path(f"hung{dist.get_rank()}").touch()
    while not Path(f"hung{1 - dist.get_rank()}").exists():
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


def both_receive_first(rank):
    threading.Thread(target=kill_once_both_wait, daemon=True).start()
    dist.recv(torch.empty(4, 8), 1 - rank)
    dist.send(torch.ones(4, 8), 1 - rank)


def every_wait(rank):
    x, y, peer = torch.ones(4), torch.ones(4), 1 - rank
    first, second = (dist.all_reduce(each, async_op=True) for each in (x, y))  # calls 1 and 2
    second.wait()
    first.wait()
    pair = [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, y, peer)]
    for work in dist.batch_isend_irecv(pair):  # 3 and 4
        work.wait()
    sums = functional.all_reduce_coalesced([x, y], "sum", dist.group.WORLD)  # 5 and 6
    sums[1].wait()
    dist.all_reduce(x, async_op=True).wait(timedelta(seconds=200))  # 7 may time out.
    dist.all_reduce(torch.empty(0))  # 8 needs no peer.
    dist.barrier()  # 9


def going_on_after_a_timeout(rank):
    brief = dist.new_group()
    dist.distributed_c10d._set_pg_timeout(timedelta(milliseconds=50), brief)
    if rank == 0:
        with suppress(RuntimeError):
            dist.all_reduce(torch.ones(4), group=brief)
    dist.barrier()


def touched_transfer(rank):
    buffer = torch.ones(4, 8)
    for _ in range(2):
        if rank == 1:
            work = dist.isend(buffer, 0)
            buffer.add_(1)
        else:
            work = dist.irecv(buffer, 1)
            buffer[1:3].sum()
        work.wait()


def touched_collective(rank):
    x, y = torch.ones(6), torch.ones(6)
    work = dist.all_reduce(x, async_op=True)
    torch.nn.functional.linear(x.view(2, 3), torch.ones(3, 3))
    work.wait()
    gathered = RAW.all_gather_into_tensor(x, 2, dist.group.WORLD.group_name)
    x.data.zero_()
    RAW.wait_tensor(gathered)
    for work in [dist.irecv(y, 1 - rank), dist.isend(y, 1 - rank)]:
        work.wait()
    work = dist.broadcast(x, 0, async_op=True)
    x[2].item()  # Only the root may.
    work.wait()


def careful(rank):
    bucket, peer = torch.ones(4, 8), 1 - rank
    works = [dist.isend(bucket[0], peer), dist.irecv(bucket[1], peer)]
    bucket[2:].add_(bucket[0])
    torch.zeros_like(bucket.view(-1).detach()[8:].reshape(3, 8))
    bucket.index_select(0, torch.tensor([0, 3]))
    for work in works:
        work.wait()

    halves = torch.ones(4, 2)
    work = dist.all_gather([torch.empty(4), torch.empty(4)], halves[:, 0], async_op=True)
    halves[:, 1].mul_(2)
    work.wait()

    def poll(work):
        while not work.is_completed():
            time.sleep(0.001)

    def as_functional(work):
        torch._C._distributed_c10d._register_work(bucket, work)
        RAW.wait_tensor(bucket)

    for finish in (poll, as_functional, lambda w: w.get_future().wait(), lambda _: dist.barrier()):
        work = dist.all_reduce(bucket, async_op=True)
        finish(work)
        bucket.div_(2)
        work.wait()

    if rank == 0:  # The reply shows that the request has arrived.
        work = dist.isend(bucket, peer)
        dist.recv(halves, peer)
        bucket.zero_()
        work.wait()
    else:
        dist.recv(bucket, peer)
        dist.send(halves, peer)


def watched_arithmetic():
    """Whether operators give the same bits during a flight, and whether close() cleans up."""

    def compute():
        torch.manual_seed(1)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
        optimizer, x = torch.optim.AdamW(layer.parameters()), torch.randn(3, 2, 8)
        with torch.autocast("cpu", torch.bfloat16):
            (1 - layer(x) / 3).pow(2).clamp(max=2).mean().backward()
        optimizer.step()
        mixed = [x.half() * 0.1, x.long() + 0.5, 2**x % 0.3, torch.vmap(torch.sum)(x), compiled(x)]
        return [each.tolist() for each in (*layer.parameters(), *mixed)]

    def during_a_flight(_rank):
        work = dist.all_reduce(torch.ones(4), async_op=True)
        results.append(compute())
        work.wait()

    def state():
        return dict(vars(dist.Work)), torch._C._dispatch_tls_local_include_set().raw_repr()

    compiled = torch.compile(lambda x: x * x.shape[0] + 0.1, backend="eager", dynamic=True)
    before, results = state(), [compute()]
    in_a_step(during_a_flight)
    return {"same_bits": results[0] == results[1], "restored": state() == before}


JOBS = {
    job.__name__: (partial(in_a_step, job), 2)
    for job in (
        both_receive_first,
        every_wait,
        going_on_after_a_timeout,
        touched_transfer,
        touched_collective,
        careful,
    )
} | {"watched_arithmetic": (watched_arithmetic, 2)}
