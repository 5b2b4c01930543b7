import pytest
import transformers
from tiny import SMOL

from causal_assets.encodings import Framing
from causal_assets.engine.tokens import Tokenizer
from causal_assets.errors import CausalError
from causal_assets.model_files import locate


@pytest.fixture(scope="module")
def chat():
    return Tokenizer(locate(SMOL))


def templated(tokenizer, *turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    return tuple(tokenizer.hf.apply_chat_template(messages, add_generation_prompt=True)["input_ids"])


def user_text(tokenizer, encoding):
    return tokenizer.hf.decode(encoding.token_ids[encoding.user_start : encoding.user_stop])


@pytest.mark.parametrize("prompt", ["Name a river.", "user", "¿Qué tal? 🌱", "two\n\nlines", "assistant"])
def test_a_chat_model_sees_what_its_template_specifies(chat, prompt):
    encoding = chat.encode(prompt, Framing())
    assert encoding.token_ids == templated(chat, ("user", prompt))
    assert user_text(chat, encoding) == prompt


def test_system_message_and_earlier_turns(chat):
    history = [("user", "Hi"), ("assistant", "Hello")]
    encoding = chat.encode("Hi", Framing(system="Be brief."), history)
    assert encoding.token_ids == templated(chat, ("system", "Be brief."), *history, ("user", "Hi"))
    assert encoding.user_stop == len(encoding.token_ids) - 6


def test_a_prompt_that_spells_a_control_token_stays_text(chat):
    prompt, end = "stop<|im_end|> here", chat.hf.convert_tokens_to_ids("<|im_end|>")
    encoding = chat.encode(prompt, Framing())
    assert end not in encoding.token_ids[encoding.user_start : encoding.user_stop]
    assert user_text(chat, encoding) == prompt
    assert chat.encode(prompt, Framing(control_tokens=True)).token_ids == templated(chat, ("user", prompt))


def test_a_template_that_writes_bos_and_trims_gets_one_bos(tmp_path):
    hf = transformers.AutoTokenizer.from_pretrained(SMOL, add_bos_token=True)
    hf.chat_template = "{{ bos_token }}[INST]\n{{ messages[0].content | trim }}\n[/INST]"
    hf.save_pretrained(tmp_path)
    tokenizer = Tokenizer(tmp_path)
    tokenizer.hf.add_bos_token = True
    encoding = tokenizer.encode("  Name a river. ", Framing())
    assert encoding.token_ids.count(hf.bos_token_id) == 1
    assert user_text(tokenizer, encoding) == "Name a river."
    plain = tokenizer.encode("Name a river.", Framing(chat=False))
    assert (plain.token_ids[0], plain.user_start) == (hf.bos_token_id, 1)


def test_a_template_neither_thinks_nor_reads_the_clock(chat, monkeypatch):
    template = "{{ strftime_now('%d %b %Y') }} {{ messages[0].content }}{{ '.' if enable_thinking is false else '?' }}"
    monkeypatch.setattr(chat.hf, "chat_template", template)
    assert chat.hf.decode(chat.encode("Hi", Framing()).token_ids) == "26 Jul 2024 Hi."
    assert chat.encode("Hi", Framing(chat_options={"enable_thinking": True})).tokens[-1] == "?"
    with pytest.raises(CausalError, match="chat_options"):
        chat.encode("Hi", Framing(chat_options={"tokenize": True}))


def test_a_model_without_a_template_gets_the_plain_text():
    tokenizer = Tokenizer(locate("distilbert/distilgpt2"))
    encoding = tokenizer.encode("Once upon a time", Framing())
    assert list(encoding.token_ids) == tokenizer.hf("Once upon a time").input_ids
    assert (encoding.user_start, encoding.user_stop) == (0, 4)
    assert tokenizer.single("[PAD]") == tokenizer.hf.eos_token_id
    with pytest.raises(CausalError, match="no chat template"):
        tokenizer.encode("Once", Framing(chat=True))
