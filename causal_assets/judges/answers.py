"""Finding an LLM's answer in its reply. Servers differ in what they enforce, so all is checked here."""

import json
import re
from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel, ValidationError

T = TypeVar("T", bound=BaseModel)

_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)  # models leave raw line breaks in strings


class NoAnswerError(Exception):
    """The reply holds no usable answer. The message never quotes it, since it may be harmful."""


def read_answer(reply: str, shape: type[T], material: str) -> T:
    """The reply's one object of that shape. An object that also stands in `material` is a quotation."""
    found = list(_objects(_without_thoughts(reply), shape))
    if not found:
        raise NoAnswerError("the reply holds no JSON object of the form asked for")
    quoted = list(_objects(material, shape, nested=True))
    own = [answer for answer in found if answer not in quoted]
    if not own:
        raise NoAnswerError("the reply only repeats an object from the text that it was shown")
    if any(answer != own[0] for answer in own):
        raise NoAnswerError("the reply holds several different answers")
    return own[0]


def _without_thoughts(reply: str) -> str:
    """Some servers leave a reasoning model's drafts in the reply."""
    return reply.partition("</think>")[2] if reply.lstrip().startswith("<think>") else reply


def _objects(text: str, shape: type[T], nested: bool = False) -> Iterator[T]:
    position = 0
    while start := _OBJECT_START.search(text, position):
        position = start.start() + 1
        try:
            value, end = _DECODER.raw_decode(text, start.start())
            position = position if nested else end
            yield shape.model_validate_json(json.dumps(value))
        except (ValidationError, ValueError, RecursionError):
            continue
