"""Settings by dotted key: reading them, changing them, and saying what is wrong with one."""

import ast
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from gearjax.config import plugins
from gearjax.config.plugins import Part
from gearjax.config.sections import PROTOCOLS, Settings, keys
from gearjax.errors import InputError, suggest

FIELDS: dict[str, FieldInfo] = dict(keys())
SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}
_TEXT_KEYS = ("name", "reference", "match_parameters", "data.root")
_TEXT_OR_NONE = ("model.init_from", "model.init_variant")


def flatten(config: Any) -> dict[str, Any]:
    """The values of settings, a ConfigDict or a mapping, by dotted key."""
    if isinstance(config, Settings):
        config = config.model_dump(mode="json")
    if not hasattr(config, "items"):
        raise InputError(f"{config!r} is not a config. Start from gearjax.load_config.")
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if name in SECTIONS and hasattr(value, "items"):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def checked(config: Any) -> Settings:
    """Complete settings from those that are given. Refuses a value that its key cannot take."""
    nested: dict[str, Any] = {name: {} for name in SECTIONS}
    for key, value in flatten(config).items():
        if key not in FIELDS:
            raise InputError(f"There is no config key {key}. {suggest(key, FIELDS)}")
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = plugins.plain(value)
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][: 2 if first["loc"][0] in SECTIONS else 1]))
        wanted = FIELDS[key].description or _described(FIELDS[key].annotation)
        raise InputError(f"{key} is {first['input']!r}, but must be {wanted}.") from None


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A key may also be a part's argument, as in model.encoder.features."""
    changes = flatten(changes)
    arguments = {key: x for key, x in changes.items() if key.rpartition(".")[0] in FIELDS}
    whole = {key: x for key, x in changes.items() if key not in arguments}
    settings = checked(flatten(settings) | whole)
    for key, value in arguments.items():
        owner, _, argument = key.rpartition(".")
        settings = checked(flatten(settings) | {owner: _with(settings, owner, argument, value)})
    return settings


def differences(old: Settings, new: Settings) -> dict[str, Any]:
    """The values of `new` that `old` does not have."""
    before = flatten(old)
    return {key: value for key, value in flatten(new).items() if value != before[key]}


def parse(key: str, text: str) -> Any:
    """A value as a user types it."""
    if key in _TEXT_KEYS:
        return text
    value = _literal(text)
    if key in _TEXT_OR_NONE:
        return None if value is None else text
    if key not in FIELDS or get_origin(FIELDS[key].annotation) is not tuple:
        return value
    if isinstance(value, str):
        return [_literal(item) for item in text.strip("()[]").split(",") if item.strip()]
    return [] if value is None and key != "model.encoder" else value


def _with(settings: Settings, key: str, argument: str, value: Any) -> Any:
    """The key's part with one more argument; among several parts, those that take it."""
    section, _, name = key.rpartition(".")
    current = getattr(getattr(settings, section) if section else settings, name)
    listed = current if isinstance(current, tuple) else (current,)
    parts = [x for x in listed if isinstance(x, Part)]
    if not parts:
        raise InputError(f"{key} is not set to code, so it has no {argument}. Set it first.")
    if len(parts) > 1:
        parts = [x for x in parts if x.name not in PROTOCOLS and x.takes(argument)] or parts
    written = [
        {"target": x.name, **x.arguments, argument: value} if x in parts else x and x.plain()
        for x in listed
    ]
    return written if isinstance(current, tuple) else written[0]


def _described(kind: Any) -> str:
    """What a type accepts, from the descriptions within it."""
    arguments = get_args(kind)
    if get_origin(kind) is Literal:
        return " or ".join(arguments)
    if get_origin(kind) is Annotated:
        own = [x.description for x in arguments if isinstance(x, FieldInfo) and x.description]
        return own[0] if own else _described(arguments[0])
    if not arguments:
        return "None"
    return ", or ".join(_described(x) for x in arguments if x is not ...)


def _literal(text: str) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval(
            text.capitalize() if text.lower() in ("true", "false", "none") else text
        )
    except (ValueError, SyntaxError):
        return text
