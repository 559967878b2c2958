"""`--config`: options from a TOML file. Its top level serves every command, and a table such as [monitor] only one."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyclopts import App, ArgumentCollection
from cyclopts.config import Dict

from sjs_opt.cli.pairs import FORMS, words_of
from sjs_opt.errors import InputError, suggestion

# Each pair is one choice, so a flag for either wins over the file's word on both.
_RIVALS = ({"shifted", "label_shift"}, {"day_first", "month_first"}, {"budget", "half_width"})


def read_config(readers: Mapping[str, App], app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Fill in what the flags left unset, once the parser has read them. `readers` are the commands with --config."""
    flags = _flags(arguments)
    if not flags["config"].tokens:
        return
    path = flags["config"].tokens[0].value
    content = _content(path)
    sections = {name: content.pop(name) for name in readers if isinstance(content.get(name), dict)}
    for command, section in sections.items():
        _check_keys(section, f"{path!r} under [{command}]", command, readers)
    _check_keys(content, repr(path), commands[0], readers)

    settled = {name for name, flag in flags.items() if flag.tokens}
    for given in (sections.get(commands[0], {}), content):
        settled = settled.union(*(pair for pair in _RIVALS if pair & settled))
        values = {_name(key): _value(key, value, path) for key, value in given.items() if _name(key) not in settled}
        Dict(values, source=path, use_commands_as_keys=False)(app, commands, arguments)
        settled |= set(values)


def _content(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))  # Windows editors add a byte order mark
    except FileNotFoundError:
        raise InputError(f"Cannot find the options file {path!r}. Check the path.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path!r} as TOML in UTF-8: {error}.") from None


def _name(key: str) -> str:
    return key.removeprefix("--").replace("-", "_")


def _flags(arguments: ArgumentCollection) -> dict[str, Any]:
    return {_name(flag.name): flag for flag in arguments if flag.name.startswith("--")}


def _keys(command: App) -> list[str]:
    return [name for name in _flags(command.assemble_argument_collection()) if name != "config"]


def _check_keys(given: dict[str, Any], where: str, command: str, readers: Mapping[str, App]) -> None:
    known = _keys(readers[command]) if given else []
    for key in (key for key in given if _name(key) not in known):
        owner = next((name for name in readers if _name(key) in _keys(readers[name])), None)
        remedy = f"It belongs to `{owner}`: put it under [{owner}]." if owner else suggestion(key, known)
        raise InputError(f"`{command}` has no option {key!r}, which is in {where}. {remedy}")


def _value(key: str, value: Any, path: str) -> Any:
    if not isinstance(value, dict):
        return value
    if _name(key) not in FORMS:
        raise InputError(f"The option {key!r} in {path!r} cannot be a table. Give a value or a list.")
    return list(words_of(value))
