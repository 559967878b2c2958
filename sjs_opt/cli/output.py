"""Results go to standard output; notes and errors to standard error."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sjs_opt.errors import InputError, Note


def warn(message: str) -> None:
    from sjs_opt.report.wording import wrapped

    print("\n".join(map(wrapped, message.splitlines())), file=sys.stderr)


def show(content: str | dict[str, Any], notes: Iterable[Note] = ()) -> None:
    """Text as it is, a dictionary as JSON."""
    print(content if isinstance(content, str) else json.dumps(content, indent=2, allow_nan=False), flush=True)
    for note in notes:
        warn(f"Note: {note.message}")


def check_distinct(outputs: Iterable[Path | None]) -> None:
    paths = [os.path.realpath(path.expanduser()) for path in outputs if path]
    if len(set(paths)) < len(paths):
        raise InputError("Two outputs have the same path. Give each its own.")
