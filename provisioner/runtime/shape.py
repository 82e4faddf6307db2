"""Checks that a reply has the expected shape, since a proxy or a portal can answer in its place."""

import re
from collections.abc import Mapping


def fits(value: object, shape: object) -> bool:
    """Returns whether the value has the shape.

    A shape is a type, None, a pattern for text, a tuple of alternatives, a list that holds the
    shape of every item, or a mapping of keys to shapes. A missing key counts as None, and keys
    that the shape does not name are allowed.
    """
    if isinstance(shape, type):
        return isinstance(value, shape)
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and shape.fullmatch(value) is not None
    if isinstance(shape, tuple):
        return any(fits(value, alternative) for alternative in shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    if isinstance(shape, Mapping):
        return isinstance(value, Mapping) and all(fits(value.get(k), s) for k, s in shape.items())
    return value is None
