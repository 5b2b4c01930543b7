"""One transformer block on a flat list of rows, cut in two around its attention."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from causal_assets.engine.attention import Heads
from causal_assets.engine.kernels import Projection

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class Block:
    heads: Heads
    attention_norm: Step
    qkv: Projection
    head_norms: tuple[Step, Step] | None = None  # of queries and keys
    out: Projection
    mlp_norm: Step
    gate: Projection
    up: Projection | None = None
    activation: Step
    down: Projection
    branch_norms: tuple[Step, Step] | None = None  # of the attention's and the MLP's output
    parallel: bool = False  # whether the MLP reads the block's input

    @property
    def device(self) -> torch.device:
        return self.qkv.weight.device

    def project(self, h: Tensor, angles: Tensor | None) -> tuple[Tensor, Tensor]:
        """[rows, width] -> queries [rows, heads, size], and keys then values [rows, 2 * kv heads, size]."""
        query, kv = self.heads.query, self.heads.kv
        qkv = self.qkv(self.attention_norm(h)).unflatten(-1, (-1, self.heads.size))
        if self.head_norms:
            qkv[:, :query] = self.head_norms[0](qkv[:, :query])
            qkv[:, query : query + kv] = self.head_norms[1](qkv[:, query : query + kv])
        if angles is not None:
            _rotate(qkv[:, : query + kv], angles.to(self.device))
        return qkv[:, :query], qkv[:, query:]

    def finish(self, h: Tensor, attended: Tensor, on_units: Callable[[Tensor], None] | None = None) -> None:
        """Adds both branches to `h` in place. `on_units` may read or edit the MLP's units."""
        early = self.mlp_norm(h) if self.parallel else None
        h += self._normed(0, self.out(attended))
        x = self.mlp_norm(h) if early is None else early
        units = self.activation(self.gate(x))
        if self.up:
            units *= self.up(x)
        if on_units:
            on_units(units)
        h += self._normed(1, self.down(units))

    def _normed(self, branch: int, x: Tensor) -> Tensor:
        return self.branch_norms[branch](x) if self.branch_norms else x


def _rotate(x: Tensor, angles: Tensor) -> None:
    """Rotary positions, in place, on as many leading dimensions of each head as `angles` has."""
    half = angles.shape[-1] // 2
    cos, sin = angles[:, 0, :, :half], angles[:, 1, :, :half]
    first, second = x[..., :half], x[..., half : 2 * half]
    carried = first * sin
    first.mul_(cos).addcmul_(second, sin, value=-1)
    torch.addcmul(carried, second, cos, out=second)
