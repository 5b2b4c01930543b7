"""Causal attention for tiles of queries, each over its own keys."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Heads:
    query: int
    kv: int
    size: int
    scale: float
    window: int | None = None
    cap: float | None = None  # Gemma-2's soft-capping of the scores

    @property
    def group(self) -> int:
        return self.query // self.kv


def causal_mask(positions: Tensor, keys: int, heads: Heads, dtype: torch.dtype) -> Tensor:
    """Query positions [tiles, queries] -> additive [tiles, 1, queries * group, keys]. Key j is at position j."""
    behind = positions.repeat_interleave(heads.group, dim=1)[:, None, :, None]
    behind = behind - torch.arange(keys, device=positions.device)
    hidden = (behind < 0) | (behind >= (heads.window or keys))
    return torch.zeros(hidden.shape, dtype=dtype, device=positions.device).masked_fill_(hidden, -torch.inf)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, heads: Heads) -> Tensor:
    """q [tiles, queries, heads, size], k and v [tiles, kv heads, keys, size] -> [tiles * queries, heads * size].

    Query heads that share a key head become rows of one product, so keys are neither copied nor read again.
    """
    tiles, queries = q.shape[:2]
    q = q.unflatten(2, (heads.kv, heads.group)).transpose(1, 2).flatten(2, 3)
    if heads.cap:
        scores = torch.tanh(q @ k.transpose(2, 3) * (heads.scale / heads.cap)) * heads.cap + mask
        mixed = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
    else:
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=heads.scale)
    return torch.unflatten(mixed, 2, (queries, heads.group)).transpose(1, 2).reshape(tiles * queries, -1)
