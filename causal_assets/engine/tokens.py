"""Prompts as the token ids that a model sees."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from os.path import commonprefix
from pathlib import Path
from typing import Any

import transformers
from jinja2 import TemplateError

from causal_assets.encodings import Encoding, Framing, Turn
from causal_assets.engine.model import loading
from causal_assets.errors import CausalError

PAD = "[PAD]"
_PLACEHOLDER = "\ue000"
# A template that prints today's date would make each day's prompts different.
_TODAY, _FIXED_DAY = re.compile(r"""strftime_now\((['"])(.*?)\1\)"""), datetime(2024, 7, 26)


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        with loading(folder):
            self.hf: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not self.hf("a", add_special_tokens=False).input_ids:
            raise CausalError(f"{folder} holds no tokenizer. Save the model's tokenizer beside its weights.")
        added = self.hf.added_tokens_decoder
        self.special = {*self.hf.all_special_ids, *(i for i, token in added.items() if token.special)}
        self._special_texts = self.hf.convert_ids_to_tokens(sorted(self.special))
        self.piece = cache(lambda token_id: self.hf.decode([token_id], clean_up_tokenization_spaces=False))

    @property
    def stop_tokens(self) -> frozenset[int]:
        return frozenset({self.hf.eos_token_id} - {None})

    def encode(self, prompt: str, framing: Framing, history: Sequence[Turn] = (), reply: str = "") -> Encoding:
        """`prompt` as the last user message after `history`, then `reply` as the start of the answer."""
        chat = bool(self.hf.chat_template) if framing.chat is None else framing.chat
        before, body, after = self._render(prompt, framing, history) if chat else _plain(prompt, framing, history)
        if not chat:
            ids, spans = self._ids(before + body, 0, literal=not framing.control_tokens, framed=True)
        elif framing.control_tokens or not any(text in body for text in self._special_texts):
            ids, spans = self._ids(before + body + after, 0)
        else:  # the prompt spells a control token, which must stay text
            head = before.removesuffix(" ")  # a space belongs to the word after it
            parts = (
                self._ids(head, 0),
                self._ids(before[len(head) :] + body, len(head), literal=True),
                self._ids(after, len(before + body)),
            )
            ids, spans = [i for part in parts for i in part[0]], [s for part in parts for s in part[1]]
        inside = [i for i, (a, b) in enumerate(spans) if b > len(before) and a < len(before + body)]
        reply_start = len(ids)
        if reply:
            ids = ids + self._ids(reply if chat else f" {reply}", 0, literal=True)[0]
        origin = len(before) - max(prompt.find(body), 0)  # a template may strip the prompt
        return Encoding(
            token_ids=tuple(ids),
            tokens=tuple(map(self.piece, ids)),
            token_ends=tuple(end - origin for _, end in spans),
            user_start=inside[0] if inside else 0,
            user_stop=inside[-1] + 1 if inside else 0,
            reply_start=reply_start,
            special_positions=tuple(i for i, token in enumerate(ids) if token in self.special),
        )

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self.hf.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def single(self, text: str) -> int:
        """The id of a text that is one token. "[PAD]" is the pad token, or the end token where there is none."""
        if text == PAD:
            return int(next(i for i in (self.hf.pad_token_id, self.hf.eos_token_id) if i is not None))
        ids = self._ids(text, 0)[0]
        if len(ids) != 1:
            raise CausalError(
                f"The replacement {text!r} is {len(ids)} tokens for this model, {[self.piece(i) for i in ids]}. "
                f"Choose a text that is one token, such as '-', or '{PAD}' for the pad token."
            )
        return ids[0]

    def _ids(
        self, text: str, offset: int, literal: bool = False, framed: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]]:
        encoded = self.hf(
            text,
            add_special_tokens=framed,
            split_special_tokens=literal,
            return_offsets_mapping=True,
            verbose=False,
        )
        return encoded.input_ids, [(a + offset, b + offset) for a, b in encoded.offset_mapping]

    def _render(self, prompt: str, framing: Framing, history: Sequence[Turn]) -> tuple[str, str, str]:
        """The templated text before the prompt, the prompt as the template writes it, and the text after."""
        if not self.hf.chat_template:
            raise CausalError("This model has no chat template; remove `chat = true` from [model].")
        turns = [{"role": role, "content": content} for role, content in history]
        if framing.system is not None and not any(role == "system" for role, _ in history):
            turns.insert(0, {"role": "system", "content": framing.system})
        text = self._template(turns, prompt, framing.chat_options)
        before, _, after = self._template(turns, _PLACEHOLDER, framing.chat_options).rpartition(_PLACEHOLDER)
        start = len(commonprefix([text, before]))
        stop = len(text) - len(commonprefix([text[start:][::-1], after[::-1]]))
        return text[:start], text[start:stop], text[stop:]

    def _template(self, turns: list[dict[str, str]], prompt: str, options: Mapping[str, object]) -> str:
        messages = [*turns, {"role": "user", "content": prompt}]
        settings = {"enable_thinking": False, **options}  # or a reasoning model's every first token is <think>
        try:
            template = _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), self.hf.get_chat_template())
            return str(
                self.hf.apply_chat_template(
                    messages, chat_template=template, tokenize=False, add_generation_prompt=True, **settings
                )
            )
        except (TemplateError, TypeError) as error:
            raise CausalError(f"The model's chat template refuses these messages or `chat_options`: {error}") from None


def _plain(prompt: str, framing: Framing, history: Sequence[Turn]) -> tuple[str, str, str]:
    earlier = [*([framing.system] if framing.system else []), *(content for _, content in history)]
    return "".join(f"{text}\n\n" for text in earlier), prompt, ""
