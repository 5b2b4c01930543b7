"""JSON text as values. Large files are parsed a piece at a time: as one string, 400 MB can take 1.6 GB."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from causal_assets.corpora.limits import too_deep
from causal_assets.errors import CausalError

PIECE = 1 << 24  # characters

# Numbers stay as typed, and the NaN that data frames write is a blank.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_SPACE = re.compile(r"[ \t\n]*")
_AFTER_ITEM = re.compile(r"[ \t\n]*([,\]])")


def parse(text: str, line: int = 1) -> Any:
    """`text` begins on `line` of its file."""
    try:
        return _DECODER.decode(text.lstrip("\ufeff").rstrip("\n"))
    except RecursionError:
        raise too_deep() from None
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1:,}, column {error.colno:,}"
        raise CausalError(f"it is not valid JSON at {place} ({error.msg}). Correct it there.") from error


def is_json_lines(start: str) -> bool:
    """Whether a file that starts so has a whole value on its first line, and more below."""
    first, _, rest = start.lstrip().partition("\n")
    with suppress(ValueError, RecursionError):
        return bool(rest.strip()) and _DECODER.raw_decode(first)[1] > 0
    return False


def array_items(text: TextIO) -> Iterator[Any]:
    """The items of a file that is one array."""
    buffer, start = text.read(PIECE).lstrip(), 1
    while True:
        if found := _item(buffer, start):
            item, after = found
            yield item
            start = after.end()
            if after[1] == "]" and not (buffer[start:] + text.read()).strip():
                return
            if after[1] == "]":
                break
        elif more := text.read(max(PIECE, len(buffer) - start)):
            buffer, start = buffer[start:] + more, 0
        else:
            break
    text.seek(0)
    parse(text.read())  # the array is empty, or this says where it is wrong


def _item(buffer: str, start: int) -> tuple[Any, re.Match[str]] | None:
    """The next item and the mark after it, if the buffer holds both."""
    try:
        item, end = _DECODER.raw_decode(buffer, _SPACE.match(buffer, start).end())  # type: ignore[union-attr]
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        return None
    after = _AFTER_ITEM.match(buffer, end)
    return (item, after) if after else None
