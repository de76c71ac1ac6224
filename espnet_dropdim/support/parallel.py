"""Running a function over chunks of work in several processes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def parallel_map[T](function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], jobs: int) -> Iterator[T]:
    """Results in order. Each process keeps to one thread, and may have another working folder."""
    from joblib import Parallel, delayed, parallel_config
    from threadpoolctl import threadpool_limits

    with parallel_config("loky", inner_max_num_threads=1), threadpool_limits(1):  # one job runs in this process
        yield from Parallel(max(jobs, 1), return_as="generator", batch_size=1)(delayed(function)(*a) for a in arguments)
