"""A trial: token ids, ordered edits and a readout. It belongs to no experiment and is computed once."""

import json
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self, get_args

from causal_assets.ids import bytes_id, canonical, content_id
from causal_assets.interventions import Edit, LayerEdit, ReplaceToken, Vector
from causal_assets.readouts import Readout

ENGINE_VERSION = 1
"""Part of every trial's id. Raise it when a change to the engine changes what a trial yields."""

_KINDS = {kind.__name__: kind for kind in (*get_args(Edit), *get_args(Readout))}


@dataclass(frozen=True)
class Trial:
    tokens: tuple[int, ...]
    edits: tuple[Edit, ...]
    readout: Readout

    @property
    def baseline(self) -> Self:
        return type(self)(self.tokens, (), self.readout)

    @property
    def replacements(self) -> tuple[ReplaceToken, ...]:
        return tuple(edit for edit in self.edits if isinstance(edit, ReplaceToken))

    @property
    def layer_edits(self) -> tuple[LayerEdit, ...]:
        return tuple(edit for edit in self.edits if not isinstance(edit, ReplaceToken))

    @property
    def edited_tokens(self) -> list[int]:
        tokens = list(self.tokens)
        for edit in self.replacements:
            tokens[edit.position] = edit.token_id
        return tokens

    @property
    def recipe(self) -> str:
        return f"{input_id(self.tokens)}:{edits_json(self.edits)}:{readout_json(self.readout)}"

    def id(self, model_id: str) -> str:
        return bytes_id(f"{ENGINE_VERSION}:{model_id}:{self.recipe}".encode())


@lru_cache(maxsize=1024)
def input_id(tokens: tuple[int, ...]) -> str:
    return content_id(tokens)


@lru_cache(maxsize=16384)
def edits_json(edits: tuple[Edit, ...]) -> str:
    return canonical([_describe(edit) for edit in edits])


@lru_cache(maxsize=1024)
def readout_json(readout: Readout) -> str:
    return canonical(_describe(readout))


def restore(tokens: list[int], edits: str, readout: str, vectors: dict[str, Vector]) -> Trial:
    """The trial that was stored as these columns."""
    restored = tuple(_restore(edit, vectors) for edit in json.loads(edits))
    return Trial(tuple(tokens), restored, _restore(json.loads(readout), vectors))


def _describe(value: Edit | Readout) -> dict[str, object]:
    described: dict[str, object] = {"kind": type(value).__name__}
    for field in fields(value):
        item = getattr(value, field.name)
        if isinstance(item, Vector):
            item = item.vector_id
        described[field.name] = float(item) if field.type is float else item  # 1 and 1.0 are one setting
    return described


def _restore(described: dict[str, Any], vectors: dict[str, Vector]) -> Any:
    given = {key: tuple(item) if isinstance(item, list) else item for key, item in described.items()}
    if "vector" in given:
        given["vector"] = vectors[described["vector"]]
    return _KINDS[given.pop("kind")](**given)
