"""Share samples among cores, devices and hosts. Each is processed whole by one device, so its
result does not depend on how many there are."""

import itertools
import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from joblib import cpu_count

from bioml.runtime.errors import InputError
from bioml.runtime.outputs import Output
from bioml.runtime.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROUND = 64  # items for each host between two exchanges of results
_QUEUED_PER_THREAD = 4  # items that are submitted ahead, unless `per_device` bounds them
_worker = threading.local()
_cores = cache(cpu_count)


def is_first_host() -> bool:
    return jax.process_index() == 0


def on_devices(
    function: Callable[[Item], Result], items: Iterable[Item], *, per_device: int | None = None
) -> Iterator[Result]:
    """`map`, in threads that take this host's devices in turn. A nested call keeps its device.

    By default there is a thread a core: small compiled calls run better side by side than when XLA
    splits each. Work that has not started is dropped on an error or Ctrl-C.
    """
    devices = [_worker.device] if hasattr(_worker, "device") else jax.local_devices()
    count = per_device * len(devices) if per_device else max(_cores(), len(devices))
    if count == 1:
        yield from map(function, items)
        return

    def run(device: jax.Device, item: Item) -> Result:
        _worker.device = device
        with jax.default_device(device):
            return function(item)

    most_started = count if per_device else _QUEUED_PER_THREAD * count
    pool = ThreadPoolExecutor(count)
    started = deque[Future[Result]]()
    try:
        for device, item in zip(itertools.cycle(devices), items, strict=False):
            started.append(pool.submit(run, device, item))
            if len(started) >= most_started:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_hosts(
    function: Callable[[Sequence[Item]], Iterable[Result]], items: Sequence[Item]
) -> Iterator[Result]:
    """Each host gives `function` its share of the items, and gets every result, in order."""
    hosts = jax.process_count()
    if hosts == 1 or hasattr(_worker, "device"):
        yield from function(items)
        return
    for start in range(0, len(items), _ROUND * hosts):
        part = items[start : start + _ROUND * hosts]
        own = part[jax.process_index() :: hosts]
        shares = _from_every_host(lambda own=own: list(function(own)))
        yield from (shares[n % hosts][n // hosts] for n in range(len(part)))


def spread(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    *,
    per_device: int | None = None,
) -> Generator[Result, None, None]:
    """`map` over every host's devices, under a progress bar. All hosts must call it."""
    results = on_hosts(lambda own: on_devices(function, own, per_device=per_device), items)
    for _, result in zip(progress(items, description), results, strict=True):
        yield result


def on_first_host(function: Callable[[], Result]) -> Result:
    """The other hosts wait, and get its result or its error."""
    if jax.process_count() == 1:
        return function()
    return _from_every_host(function if is_first_host() else lambda: None)[0]


@contextmanager
def locked_for_hosts(output: Output) -> Iterator[None]:
    """The first host holds the lock for all."""
    with ExitStack() as stack:
        on_first_host(lambda: stack.enter_context(output.locked()))
        yield


def replicas(tree: Any) -> Callable[[], Any]:
    """A function that gives the arrays on the caller's device, copying them there once."""

    @cache
    def copy_for(_device: jax.Device) -> Any:
        return jax.device_put(tree)  # The caller's device is its thread's default.

    def on_own_device() -> Any:
        return copy_for(getattr(_worker, "device", None) or jax.local_devices()[0])

    return on_own_device


def _from_every_host(function: Callable[..., Any]) -> list[Any]:
    """Call the function on each host, and give all of them every result or the first error."""
    from jax.experimental.multihost_utils import process_allgather

    try:
        outcome = function()
    except (InputError, OSError) as error:  # The others would wait for this host for ever.
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    longest = int(process_allgather(np.int32(len(message))).max())
    size = 2 ** longest.bit_length()  # A power of two, so that few shapes are ever compiled.
    rows = process_allgather(np.pad(message, (0, size - len(message))))
    outcomes = [pickle.loads(row.tobytes()) for row in rows]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes
