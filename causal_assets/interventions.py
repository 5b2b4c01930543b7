"""The do-operations. Edits to the model apply at every position, generated ones included, unless they name one."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from causal_assets.ids import bytes_id

Site = Literal["residual", "mlp"]
"""A block's output, before any final norm; or the input of its MLP's last projection."""


@dataclass(frozen=True)
class Vector:
    """Float32 values, identified by their bytes."""

    vector_id: str
    data: bytes = field(repr=False, compare=False)

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        data = array("f", values).tobytes()
        return cls(bytes_id(data), data)

    @property
    def values(self) -> "array[float]":
        return array("f", self.data)


@dataclass(frozen=True)
class ReplaceToken:
    """Eq. 11: do(x[position] = token_id)."""

    position: int
    token_id: int


@dataclass(frozen=True)
class RemoveLayers:
    """Eq. 12: blocks `layer` to `layer + span - 1` become the identity."""

    layer: int
    span: int = 1


@dataclass(frozen=True)
class ZeroUnits:
    """Eq. 13: do(n = 0) for some units of one layer. With no units it is a no-op that is still computed."""

    layer: int
    units: tuple[int, ...]
    site: Site = "residual"


@dataclass(frozen=True)
class AddVector:
    """h + strength * vector at a block's output; if `relative`, Eq. 14: h + strength * ||h|| * vector."""

    layer: int
    vector: Vector
    strength: float
    relative: bool = False


@dataclass(frozen=True)
class SetState:
    """do(h = vector) at one position of a block's output."""

    layer: int
    position: int
    vector: Vector


LayerEdit = RemoveLayers | ZeroUnits | AddVector | SetState
Edit = ReplaceToken | LayerEdit
