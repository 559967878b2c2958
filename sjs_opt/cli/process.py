"""The process around every command: a quick start, and a clean end after a closed pipe, a full disk or a signal."""

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from types import FrameType
from typing import Any


class Stream:
    """A standard stream that keeps a failure instead of raising it, so that the command reaches its own status."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or io.StringIO()  # None if it was closed at the start
        self.failure: OSError | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` has simply had enough
                self.failure = error
            # Python flushes once more at exit, and would change the status if that failed.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[Stream]:
    """Guard standard output and standard error, and yield the former."""
    output: Any = Stream(sys.stdout)
    errors: Any = Stream(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        yield output


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let a scheduler's or terminal's signal end the run as Ctrl-C does, so that unfinished files are removed."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, _unwind))
        yield


def _unwind(number: int, _: FrameType | None) -> None:
    if not isinstance(sys.exception(), SystemExit):  # a second signal must not cut the clearing up short
        raise SystemExit(128 + number)


def import_for_good(module: str) -> None:
    """Keep the garbage collector off all that this imports. Searching it, now and at exit, would slow a small run."""
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
