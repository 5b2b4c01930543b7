"""How a prompt is framed for a model, and the tokens that result."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Turn = tuple[str, str]  # role, content


@dataclass(frozen=True)
class Framing:
    chat: bool | None = None  # by default, the chat template where the model has one
    system: str | None = None
    control_tokens: bool = False  # whether a prompt that spells a control token gets that token
    chat_options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Encoding:
    token_ids: tuple[int, ...]
    tokens: tuple[str, ...]
    token_ends: tuple[int, ...]  # where each token before the reply ends, in characters from the prompt's start
    user_start: int  # the user's tokens are user_start to user_stop - 1
    user_stop: int
    reply_start: int
    special_positions: tuple[int, ...]

    def ineligible(self, context: int | None, new_tokens: int = 0) -> str | None:
        if self.user_start == self.user_stop:
            return "the prompt has no tokens"
        if context and len(self.token_ids) + new_tokens > context:
            return f"longer than the model's context of {context} tokens"
        return None
