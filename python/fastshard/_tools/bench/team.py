"""The ranks of a run: processes forked on this node, or those that a launcher started."""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import multiprocessing
import multiprocessing.connection
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed

from ..._system.ranks import Placement

_Result = TypeVar("_Result")
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Member:
    rank: int
    ranks: int
    local_rank: int | None
    local_size: int
    barrier: Callable[[], object]


def _serve(work: Callable[[Member], object], member: Member, pipe: Any) -> None:
    # The parent decides when to stop, and a rank must not outlive it, waiting at a barrier for ever.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    # As under torchrun, so that the loader shares out this node's CPUs and memory.
    os.environ.update(
        RANK=str(member.rank),
        LOCAL_RANK=str(member.rank),
        WORLD_SIZE=str(member.ranks),
        LOCAL_WORLD_SIZE=str(member.ranks),
    )
    try:
        pipe.send((True, work(member)))
    except Exception as error:
        if os.environ.get("FASTSHARD_TRACEBACK"):
            traceback.print_exc()
        # torch puts a worker's whole traceback in the message, with the cause on the last line.
        pipe.send((False, (str(error).strip() or type(error).__name__).splitlines()[-1]))


def run_forked(work: Callable[[Member], _Result], ranks: int) -> list[_Result]:
    """Forking shares one import of torch, which spawning would repeat at 200 MB a rank."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(ranks)
    processes = []
    pending: dict[Any, int] = {}
    results: dict[int, _Result] = {}
    try:
        for rank in range(ranks):
            receiver, sender = context.Pipe(duplex=False)
            member = Member(rank, ranks, rank, ranks, barrier.wait)
            process = context.Process(target=_serve, args=(work, member, sender))
            process.start()
            processes.append(process)
            pending[receiver] = rank
            sender.close()
        while pending:
            # A killed rank's workers hold its pipe open, so look at the processes too.
            dead = [rank for rank in pending.values() if not processes[rank].is_alive()]
            readable: list[Any] = multiprocessing.connection.wait(list(pending), timeout=0.5)
            for ready in readable:
                rank = pending.pop(ready)
                try:
                    succeeded, results[rank] = ready.recv()
                except EOFError:
                    raise _died(processes[rank], rank) from None
                if not succeeded:
                    raise OSError(f"rank {rank}: {results[rank]}")
            for rank in set(dead) - results.keys():
                raise _died(processes[rank], rank)
        for process in processes:
            process.join()
    finally:
        for process in processes:
            _stop(process, with_workers=len(results) < ranks or bool(pending))
    return [results[rank] for rank in range(ranks)]


def _died(process: Any, rank: int) -> OSError:
    process.join()
    hint = (
        "; it may have run out of memory, so try fewer ranks" if process.exitcode == -signal.SIGKILL else ""
    )
    return OSError(f"rank {rank} ended with status {process.exitcode}{hint}")


def _stop(process: Any, with_workers: bool) -> None:
    if with_workers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


@contextlib.contextmanager
def launched_member(placement: Placement) -> Iterator[Member]:
    if not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
        raise ValueError(
            f"{placement.source} started {placement.world_size} ranks, which need MASTER_ADDR and "
            "MASTER_PORT to meet; export both, or start one process with --ranks"
        )
    try:
        # Generating terabytes keeps the faster ranks waiting for longer than the default allows.
        torch.distributed.init_process_group(
            "gloo", rank=placement.rank, world_size=placement.world_size, timeout=datetime.timedelta(hours=24)
        )
        yield Member(
            placement.rank,
            placement.world_size,
            placement.local_rank,
            placement.local_size,
            torch.distributed.barrier,
        )
        # Holding the last collective keeps gloo's threads from freeing tensors at exit, which can hang torch.
        last = torch.distributed.barrier(async_op=True)
        last.wait()
    except RuntimeError as error:
        raise OSError(f"rank {placement.rank} stopped, perhaps because another did: {error}") from error
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def gather(result: _Result, ranks: int) -> list[_Result]:
    """Every launched rank's result."""
    results = [result] * ranks
    torch.distributed.all_gather_object(results, result)
    return results
