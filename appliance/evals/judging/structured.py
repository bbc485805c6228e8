"""Structured output: the JSON schema that asks for it, and the parsing of what came back."""

import json
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WithJsonSchema

from appliance.core.asking import Unusable, ask, tell
from appliance.core.calls import Prompt, Reply, Schema
from appliance.core.models import Model

_MOST_ATTEMPTS = 200  # opening braces that lead nowhere

ZeroToTen = Annotated[float, Field(ge=0, le=10), WithJsonSchema({"type": "integer", "minimum": 0, "maximum": 10})]
ZeroToHundred = Annotated[float, Field(ge=0, le=100), WithJsonSchema({"type": "integer", "minimum": 0, "maximum": 100})]


class Structured(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


F = TypeVar("F", bound=Structured)


@cache
def schema_of(form: type[Structured]) -> Schema:
    return object_schema(
        {
            name: {key: value for key, value in field.items() if key != "title"}
            for name, field in form.model_json_schema()["properties"].items()
        }
    )


def object_schema(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


async def ask_structured(form: type[F], key: str, model: Model, prompt: Prompt, material: str = "") -> F | None:
    if (filled := parse_structured(form, await ask(key, model, prompt), material)) is None:
        await tell(Unusable(key))
    return filled


def parse_structured(form: type[F], reply: Reply, material: str = "") -> F | None:
    """The last JSON object of the reply that has the form's keys, or None.

    An object that also stands in `material`, the text under judgement, may be a quotation, and does not count.
    """
    if reply.failure or reply.cut_off:
        return None
    objects = [(source, value) for source, value in _objects_in(reply.text) if value.keys() & form.model_fields.keys()]
    if not objects:
        return None
    source, value = objects[-1]
    stands_alone = reply.text.replace(source, "").strip("` \n") in ("", "json")
    if not stands_alone and "".join(source.split()) in "".join(material.split()):
        return None
    try:
        return form.model_validate(value)
    except ValidationError:
        return None


def _objects_in(text: str) -> list[tuple[str, dict[str, Any]]]:
    decoder, found, end, attempts = json.JSONDecoder(strict=False), [], 0, 0
    while (start := text.find("{", end)) >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
            found.append((text[start:end], value))
        except (ValueError, RecursionError):
            end, attempts = start + 1, attempts + 1
            # What looks like a later verdict but cannot be parsed must not let an earlier one stand.
            if text[end : end + 40].lstrip().startswith(('"', "'")):
                found.clear()
            if attempts > _MOST_ATTEMPTS:
                return []
    return found
