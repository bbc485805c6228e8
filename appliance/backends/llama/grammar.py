"""Turns the JSON schemas that methods use into llama.cpp grammars.

llama-cpp-python's converter ignores the bounds of numbers, and without them a small model grades 95 of 10.
"""

import json

from appliance.core.calls import Schema

_SHARED_RULES = r"""
char ::= [^"\\\x00-\x1f\x7f] | "\\" ["\\/nt]
ws ::= " "?
"""


def grammar_for(schema: Schema) -> str:
    return f"root ::= {_rule(schema)}{_SHARED_RULES}"


def _rule(schema: Schema) -> str:
    match schema:
        case {"enum": values}:
            return _one_of(values)
        case {"type": "boolean"}:
            return _one_of([True, False])
        case {"type": "integer", "minimum": low, "maximum": high}:
            return _one_of(list(range(low, high + 1)))
        case {"type": "number", "minimum": 0, "maximum": 1}:
            return '("0" ("." [0-9]{1,2})? | "1" ".0"?)'
        case {"type": "string", "maxLength": most}:
            return rf'"\"" char{{{schema.get("minLength", 0)},{most}}} "\""'
        case {"type": "array", "items": item, "minItems": fewest, "maxItems": most} if fewest > 0:
            return f'"[" {_rule(item)} ("," ws {_rule(item)}){{{fewest - 1},{most - 1}}} "]"'
        case {"type": "object", "properties": properties}:
            members = [f'{_one_of([name])} ":" ws {_rule(value)}' for name, value in properties.items()]
            return '"{" ' + ' "," ws '.join(members) + ' "}"'
    raise ValueError(f"no grammar for {schema}")


def _one_of(values: list[object]) -> str:
    literals = (json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False) for value in values)
    return f"({' | '.join(literals)})"
