"""The model families on the fast path, read into one form of block.

Norms, activations, rotary tables and embeddings stay Hugging Face's own modules. The projections are fused and
prepacked, and a block is cut in two around its attention, which the planner carries out over shared rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from causal_assets.engine.attention import Heads
from causal_assets.engine.block import Block, Step
from causal_assets.engine.kernels import Projection, rms_norm
from causal_assets.engine.model import Model


@dataclass(frozen=True)
class Network:
    model: Model
    blocks: list[Block]
    final_norm: Step
    head: Projection
    rotary: Any = None
    learned_positions: Step | None = None
    logit_cap: float | None = None

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        h: Tensor = self.model.hf.get_input_embeddings()(tokens)
        return h + self.learned_positions(positions) if self.learned_positions else h

    def angles(self, length: int) -> Tensor | None:
        """[length, 2, 1, rotated]: the cosines and sines of each position."""
        if self.rotary is None:
            return None
        like = self.model.hf.get_input_embeddings().weight[:1]
        cos, sin = self.rotary(like, torch.arange(length, device=like.device)[None])
        return torch.stack([cos[0], sin[0]], dim=1)[:, :, None].to(like.device)  # the table may be on another GPU

    def logits(self, h: Tensor) -> Tensor:
        logits = self.head(self.final_norm(h.to(self.blocks[-1].device)).to(self.head.weight.device))
        return (torch.tanh(logits / self.logit_cap) * self.logit_cap if self.logit_cap else logits).float()


def read_network(model: Model) -> Network | None:
    """None for a model that only the plain executor can run."""
    config = model.hf.config
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    if (
        config.model_type not in _FAMILIES
        or rope in ("dynamic", "longrope")  # their angles depend on the length of the whole sequence
        or getattr(config, "quantization_config", None)
        or any(weight.is_meta for weight in model.hf.parameters())  # offloaded
    ):
        return None
    read_block, final_norm = _FAMILIES[config.model_type]
    trunk = model.hf.base_model
    return Network(
        model,
        [read_block(block, config) for block in model.blocks],
        getattr(trunk, final_norm),
        _projection(model.hf.get_output_embeddings()),
        getattr(trunk, "rotary_emb", None),
        getattr(trunk, "wpe", None),
        getattr(config, "final_logit_softcapping", None),
    )


def _llama(block: Any, config: Any) -> Block:
    """Llama, Mistral, Qwen2 and Qwen3; and Gemma-2, which also normalizes each branch's output."""
    attention, mlp, gemma = block.self_attn, block.mlp, config.model_type == "gemma2"
    window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
    cap = getattr(attention, "attn_logit_softcapping", None)
    return Block(
        heads=Heads(
            config.num_attention_heads,
            config.num_key_value_heads,
            attention.head_dim,
            attention.scaling,
            window,
            cap,
        ),
        attention_norm=block.input_layernorm if gemma else _rms_norm(block.input_layernorm),
        qkv=_fused(attention.q_proj, attention.k_proj, attention.v_proj),
        head_norms=(attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None,
        out=_projection(attention.o_proj),
        mlp_norm=block.pre_feedforward_layernorm if gemma else _rms_norm(block.post_attention_layernorm),
        gate=_projection(mlp.gate_proj),
        up=_projection(mlp.up_proj),
        activation=partial(nn.functional.silu, inplace=True) if _is_silu(config) else mlp.act_fn,
        down=_projection(mlp.down_proj),
        branch_norms=(block.post_attention_layernorm, block.post_feedforward_layernorm) if gemma else None,
    )


def _gpt2(block: Any, config: Any) -> Block:
    attention, mlp = block.attn, block.mlp
    tanh_gelu = config.activation_function == "gelu_new"
    return Block(
        heads=Heads(attention.num_heads, attention.num_heads, attention.head_dim, attention.scaling),
        attention_norm=block.ln_1,
        qkv=_projection(attention.c_attn),
        out=_projection(attention.c_proj),
        mlp_norm=block.ln_2,
        gate=_projection(mlp.c_fc),
        activation=nn.GELU("tanh") if tanh_gelu else mlp.act,  # the same function in one kernel
        down=_projection(mlp.c_proj),
    )


def _neox(block: Any, config: Any) -> Block:
    attention, mlp, heads = block.attention, block.mlp, config.num_attention_heads

    def by_role(rows: Tensor) -> Tensor:  # stored as [head, role, size], wanted as [role, head, size]
        return torch.unflatten(rows, 0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2)

    qkv = attention.query_key_value
    return Block(
        heads=Heads(heads, heads, attention.head_size, attention.scaling),
        attention_norm=block.input_layernorm,
        qkv=Projection(by_role(qkv.weight), None if qkv.bias is None else by_role(qkv.bias)),
        out=_projection(attention.dense),
        mlp_norm=block.post_attention_layernorm,
        gate=_projection(mlp.dense_h_to_4h),
        activation=mlp.act,
        down=_projection(mlp.dense_4h_to_h),
        parallel=block.use_parallel_residual,
    )


_FAMILIES: dict[str, tuple[Callable[[Any, Any], Block], str]] = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma2"), (_llama, "norm")),
    "gpt2": (_gpt2, "ln_f"),
    "gpt_neox": (_neox, "final_layer_norm"),
}


def _is_silu(config: Any) -> bool:
    return config.model_type != "gemma2" and bool(config.hidden_act == "silu")


def _rms_norm(norm: Any) -> Step:
    return partial(rms_norm, weight=norm.weight, eps=norm.variance_epsilon)


def _projection(linear: Any) -> Projection:
    """GPT-2's Conv1D holds its weight transposed."""
    return Projection(linear.weight if isinstance(linear, nn.Linear) else linear.weight.T, linear.bias)


def _fused(*linears: Any) -> Projection:
    weight = torch.cat([linear.weight for linear in linears])
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    projection = Projection(weight, bias)
    if not projection.packed:  # the modules become views of the fused weight, so that it takes no more memory
        for linear, part in zip(linears, weight.split([each.out_features for each in linears]), strict=True):
            linear.weight.data = part
    return projection
