"""Makes the JSON Schema of a runners file from the keys' declarations.

The schema describes the clean way to write a list. The reader also takes other spellings.
"""

import json
import re

from provisioner.backends import key as kinds
from provisioner.inputs.keys import DECLARED, ENTRY_KEYS
from provisioner.runtime.text.fields import DURATION_PART, NONE, TRUTH, Form

Schema = dict[str, object]

FILE_NAME = "runners.schema.json"
_DURATION = Form(rf"[0-9.]+|(?:{DURATION_PART.pattern})+", "a duration such as 90s, 15m or 1h30m")
# YAML reads some values as numbers or truth values, and the reader takes them all as text.
_ANY_SCALAR = ["string", "number", "boolean", "null"]


def schema_text() -> str:
    of_an_item = [name for name in DECLARED if name not in ENTRY_KEYS]
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "provisioner's runners file",
        "description": "A list of entries. Each describes one kind of runner.",
        **_one_or_several("entry"),
        "definitions": {
            "entry": _mapping(list(DECLARED)),
            "item": _mapping(of_an_item),
            **{name: _definition(key) for name, key in DECLARED.items()},
        },
    }
    return json.dumps(schema, indent=2) + "\n"


def _definition(key: kinds.Key) -> Schema:
    own = _of(key)
    examples = {"examples": own.pop("examples")} if "examples" in own else {}
    not_empty = {"not": {"enum": [None, ""]}} if key.never_empty else {}
    return {"description": key.meaning, "anyOf": [own, {"const": NONE}], **not_empty, **examples}


def _mapping(names: list[str]) -> Schema:
    properties = {name: _reference(name) for name in names}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _one_or_several(name: str, *others: Schema) -> Schema:
    return {"anyOf": [{"type": "array", "items": _reference(name)}, _reference(name), *others]}


def _of(key: kinds.Key) -> Schema:
    match key:
        case kinds.Script():
            return {"type": _ANY_SCALAR, "examples": [key.example]}
        case kinds.OneValue():
            return {**_value(key.form), "examples": [key.example]}
        case kinds.ManyValues():
            one = _value(key.form, with_commas=True)
            return {"anyOf": [one, {"type": "array", "items": one}], "examples": [key.example]}
        case kinds.Duration():
            return {**_value(_DURATION), "examples": [key.example]}
        case kinds.TrueOrFalse():
            offered = [True, False, *filter(None, [key.also])]
            # YAML 1.2 reads yes and no as text. An editor need not offer them.
            spelled = {"type": ["string", "null"], "pattern": f"^({'|'.join(TRUTH)})?$"}
            return {"anyOf": [{"enum": offered}, spelled]}
        case kinds.Choice():
            return {"anyOf": [{"enum": list(key.words)}, {"type": "null"}]}
        case kinds.Number():
            return {"type": ["integer", "null"], "minimum": 1, "maximum": key.most}
        case kinds.Tags():
            names = {"type": "object", "additionalProperties": {"type": _ANY_SCALAR}}
            return {"anyOf": [names, {"type": "array", "items": names}, {"type": "null"}]}
        case kinds.Document():
            return {"type": ["object", "string", "null"], "examples": [key.example]}
        case kinds.Items():
            return _one_or_several("item", {"type": "null"})
    raise TypeError(f"The schema has no rule for {key!r}.")


def _value(form: Form, *, with_commas: bool = False) -> Schema:
    # In JavaScript, which editors use, \w is always ASCII and there is no such flag.
    one = f"(?:{form.pattern.removeprefix('(?a)')})"
    pattern = rf"{one}(?:\s*[,\n]\s*{one})*,?" if with_commas else one
    # YAML reads these as a number and as a truth value.
    samples = {"number": "200", "boolean": "true"}
    types = [name for name, text in samples.items() if re.fullmatch(form.pattern, text)]
    return {
        "type": ["string", *types, "null"],
        "pattern": rf"^\s*(?:{pattern})?\s*$",
        "patternErrorMessage": f"Give {form.described}.",
    }
