"""From a file's bytes, compressed or not, to its lines."""

import gzip
import io
import lzma
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import from_bytes

from causal_assets.corpora.limits import MAX_BYTES, check_bytes
from causal_assets.errors import CausalError

OPENERS: dict[str, Callable[[Path, str], Any]] = {".gz": gzip.open, ".xz": lzma.open}
ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # strictest first: nearly any bytes are valid Windows-1252
SAMPLE_BYTES = 1 << 22
NOT_TEXT = "it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8."


def open_text(path: Path) -> TextIO:
    """The file's text, with every kind of line end as a newline. It is decoded as it is read."""
    data = _read_bytes(path)
    # Adversarial suffixes look like noise, so no text is turned down for being messy.
    matches = from_bytes(_sample(data), cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        raise CausalError(NOT_TEXT)
    encoding = min((match.encoding for match in matches), key=ENCODINGS.index)
    return io.TextIOWrapper(io.BytesIO(data), "utf_8_sig" if encoding == "utf_8" else encoding)


def _read_bytes(path: Path) -> bytes:
    if (opener := OPENERS.get(path.suffix.lower())) is None:
        return path.read_bytes()
    try:
        with opener(path, "rb") as file:
            data: bytes = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        raise CausalError(f"it is not a whole {path.suffix} file ({error}). Download it again.") from error
    check_bytes(len(data))
    return data


def _sample(data: bytes) -> bytes:
    """The first stretch that is not plain ASCII: one string of a whole large file takes gigabytes."""
    for start in range(0, len(data), SAMPLE_BYTES):
        end = start + SAMPLE_BYTES
        while end < len(data) and data[end - 1] > 0x7F:  # so as to cut no character in two
            end += 2
        if not (stretch := data[start:end]).isascii():
            return stretch
    return b""
