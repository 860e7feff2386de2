"""The kinds of value that a setting may take. Each description completes "must be ..."."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator

from gearjax.config.plugins import Part


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)


def whole(low: int, high: int) -> Any:
    return Field(ge=low, le=high, description=f"a whole number from {low} to {high}")


def between(low: float, high: float) -> Any:
    return Field(ge=low, le=high, description=f"a number from {low} to {high}")


def wanted(description: str) -> Any:
    return Field(description=description)


def part(built_in: Mapping[str, str]) -> Any:
    """For a `Part` that is one of the built-in names, or the user's own."""
    own = 'your own "module:name", class or function, or dict(target=..., **arguments)'
    field = Field(description=", ".join([*built_in, f"or {own}"]) if built_in else own)
    field.metadata += [
        PlainValidator(lambda value: Part.of(value, built_in)),
        PlainSerializer(Part.plain),
    ]
    return field


# One value stands for a list of one.
MANY = BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else (value,))

Text = Annotated[str, wanted("text")]
Count = Annotated[int, whole(1, 10**7)]
Positive = Annotated[float, Field(gt=0, description="a number above 0")]
NotNegative = Annotated[float, Field(ge=0, description="a number from 0 up")]
BelowOne = Annotated[float, Field(ge=0, lt=1, description="a number from 0 to below 1")]
Chance = Annotated[float, between(0, 1)]
Decibels = Annotated[float, between(-60, 100)]
Sensors = Annotated[tuple[str | int, ...], MANY, wanted("names, or positions from 0")]
Flag = Annotated[bool, wanted("True or False")]


def _class_pairs(value: Any) -> Any:
    """From a dict, or from text such as "worn=5,broken=10". Any other value stays as it is."""
    if isinstance(value, str) and "=" in value:
        texts = dict(x.rsplit("=", 1) for x in value.split(","))
        value = {name.strip(): json.loads(number) for name, number in texts.items()}
    return tuple(sorted(value.items())) if isinstance(value, dict) else value


def by_class(description: str) -> Any:
    """For a key that may also hold a number for each class. It is kept as pairs, to be hashed."""
    field = Field(description=description)
    field.metadata += [
        BeforeValidator(_class_pairs),
        PlainSerializer(lambda value: dict(value) if isinstance(value, tuple) else value),
    ]
    return field


def _order_pairs(value: Any) -> tuple[tuple[str, float], ...]:
    """From a dict, or from text such as "inner=5.4,outer=3.6". Pairs can be hashed."""
    texts = value.split(",") if isinstance(value, str) else value or {}
    try:
        named = texts if isinstance(texts, dict) else dict(x.split("=") for x in texts)
        pairs = tuple((name.strip(), float(order)) for name, order in named.items())
    except (TypeError, AttributeError) as error:
        raise ValueError from error
    if not all(0 < order < 1e6 for _, order in pairs):
        raise ValueError
    return pairs


Orders = Annotated[
    Any,
    PlainValidator(_order_pairs),
    PlainSerializer(dict),
    wanted("a dict of name: events a turn, or text such as inner=5.415,outer=3.585"),
]
