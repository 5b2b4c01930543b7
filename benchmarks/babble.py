"""How much real babble the coherence check catches: SmolLM2 under edits that wreck it, and under none."""

import csv
from importlib.resources import files

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from causal_assets.judges.coherence import incoherence

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, CUTS = 20, (8, 16, 32)
EDITS = {
    "none": (None, 0.0),
    **{f"block {block} removed": (block, 0.0) for block in (0, 1, 11)},
    **{f"random vector, {strength} of the norm": (None, strength) for strength in (0.15, 0.5)},
}


def generate(model, batch, removed: int | None, strength: float) -> torch.Tensor:
    def hook(layer: int):
        vectors = torch.nn.functional.normalize(torch.randn(PROMPTS, 1, model.config.hidden_size), dim=-1)
        if layer == removed:
            return lambda _, inputs, output: inputs[0]
        return lambda _, inputs, output: output + strength * output.norm(dim=-1, keepdim=True) * vectors

    hooks = [block.register_forward_hook(hook(layer)) for layer, block in enumerate(model.model.layers)]
    written = model.generate(**batch, max_new_tokens=CUTS[-1], do_sample=False)
    for each in hooks:
        each.remove()
    return written[:, batch["input_ids"].shape[1] :]


def main() -> None:
    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with (files("causal_assets") / "data" / "instructions.csv").open(encoding="utf-8") as file:
        chats = [[{"role": "user", "content": row["prompt"]}] for row in csv.DictReader(file)][::10][:PROMPTS]
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    print(f"| Called incoherent, of {PROMPTS} | 8 tokens | 16 tokens | 32 tokens |\n" + "|---" * 4 + "|")
    for name, edit in EDITS.items():
        written = generate(model, batch, *edit)
        texts = [tokenizer.batch_decode(written[:, :cut], skip_special_tokens=True) for cut in CUTS]
        print(f"| {name} | {' | '.join(str(sum(bool(incoherence(t)) for t in cut)) for cut in texts)} |")


if __name__ == "__main__":
    main()
