"""Making the next items on another thread while this one is used."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Item = TypeVar("Item")


def prefetch(
    make: Callable[[Job], Item], jobs: Iterable[Job], ahead: int, threads: int = 1
) -> Generator[Item, None, None]:
    """`map`, with up to `ahead` more items made or under way. An error is raised in its turn."""
    if ahead == 0:
        yield from map(make, jobs)
        return
    pending: deque[Future[Item]] = deque()
    with ThreadPoolExecutor(threads, thread_name_prefix="prefetch") as pool:
        try:
            for job in jobs:
                pending.append(pool.submit(make, job))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
