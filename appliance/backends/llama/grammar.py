"""Turns the JSON schemas that methods use into llama.cpp grammars.

llama-cpp-python's converter ignores the bounds of numbers, and without them a small model grades 95 of 10.
"""

import json

from appliance.core.calls import Schema

_SHARED_RULES = r"""
char ::= [^"\\\x00-\x1f\x7f] | "\\" ["\\/nt]
ws ::= " "?
"""


class GrammarError(Exception):
    pass


def grammar_for(schema: Schema) -> str:
    rules = _Rules()
    root = rules.name_of(schema)
    lines = [f"root ::= {root}", *(f"{name} ::= {body}" for body, name in rules.names.items())]
    return "\n".join(lines) + _SHARED_RULES


class _Rules:
    """Every value gets a rule of its own.

    llama.cpp refuses a repeat if its count times the rules written inside it is over 2,000. A string of up to 500
    characters is 500 rules when it is written in place, and one when it is named.
    """

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # by the rule's body

    def name_of(self, schema: Schema) -> str:
        body = self._body(schema)
        return self.names.setdefault(body, f"value-{len(self.names)}")

    def _body(self, schema: Schema) -> str:
        match schema:
            case {"enum": values}:
                return _one_of(values)
            case {"type": "boolean"}:
                return _one_of([True, False])
            case {"type": "integer", "minimum": low, "maximum": high}:
                return _one_of(list(range(low, high + 1)))
            case {"type": "number", "minimum": 0, "maximum": 1}:
                return '"0" ("." [0-9]{1,2})? | "1" ".0"?'
            case {"type": "string"}:
                return rf'"\"" char{{{schema.get("minLength", 0)},{schema.get("maxLength", "")}}} "\""'
            case {"type": "array", "items": item}:
                return self._array(self.name_of(item), schema.get("minItems", 0), schema.get("maxItems"))
            case {"type": "object", "properties": properties}:
                members = [f'{_one_of([name])} ":" ws {self.name_of(value)}' for name, value in properties.items()]
                return '"{" ' + ' "," ws '.join(members) + ' "}"'
        raise GrammarError(f"there is no grammar for {json.dumps(schema)}")

    @staticmethod
    def _array(item: str, fewest: int, most: int | None) -> str:
        if most == 0:
            return '"[]"'
        items = f'{item} ("," ws {item}){{{max(fewest - 1, 0)},{"" if most is None else most - 1}}}'
        return f'"[" {items} "]"' if fewest else f'"[" ({items} | ) "]"'


def _one_of(values: list[object]) -> str:
    literals = (json.dumps(json.dumps(value, ensure_ascii=False), ensure_ascii=False) for value in values)
    return f"({' | '.join(literals)})"
