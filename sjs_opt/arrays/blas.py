"""Keep BLAS to one thread during many small products.

Its threads gain nothing on those, and they wait for one another by spinning: where another program uses a core, an
estimate then takes several times as long.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also a decorator. The limit is the process's, so only the main thread sets it and puts it back."""
    with _pools().limit(limits=1) if threading.current_thread() is threading.main_thread() else nullcontext():
        yield


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds
