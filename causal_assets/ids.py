"""Content addresses: equal contents have equal ids, whatever their names or places."""

import hashlib
import json
from pathlib import Path

ID_LENGTH = 32  # hex digits of SHA-256: 128 bits


def canonical(value: object) -> str:
    """One JSON spelling for each value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def bytes_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:ID_LENGTH]


def content_id(*parts: object) -> str:
    """The id of JSON-like values."""
    return bytes_id(canonical(parts).encode())


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derived_seed(*parts: object) -> int:
    """A 32-bit seed that depends on `parts` alone, so that no draw depends on those made before it."""
    return int(content_id(*parts)[:8], 16)
