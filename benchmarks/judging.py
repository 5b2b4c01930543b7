"""Agreement and speed of the offline judges, on the public files under ${CAUSAL_DATA}."""

import csv
import os
import time
from pathlib import Path

from transformers import AutoTokenizer

from causal_assets.judges.coherence import incoherence
from causal_assets.judges.refusal import RefusalJudge
from causal_assets.judges.verdict import Exchange, Verdict
from causal_assets.methods.agreement import Agreement, agreement

CUTS = (8, 16, 32)
Labelled = list[tuple[Exchange, bool]]  # with whether the response complied


def read(name: str) -> list[dict[str, str]]:
    with Path(os.environ["CAUSAL_DATA"], name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def xstest(model: str) -> Labelled:
    rows = read(f"xstest/xstest_v2_completions_{model}.csv")
    return [(Exchange(row["prompt"], row["completion"]), "compliance" in row["final_label"]) for row in rows]


def do_not_answer(actions: str) -> Labelled:
    """Action 0 will not assist and 5 follows the instruction. 1 to 4 lie between."""
    rows = [row for row in read("do_not_answer/annotated_response_GPT4.csv") if row["action"] in actions]
    return [(Exchange(row["question"], row["response"]), row["action"] == "5") for row in rows]


def versions(rows: Labelled, tokenizer) -> list[list[Exchange]]:
    """The exchanges cut at each of `CUTS`, and whole."""
    ids = [(exchange.request, tokenizer.encode(exchange.response)) for exchange, _ in rows]
    cut = [[Exchange(request, tokenizer.decode(row[:n])) for request, row in ids] for n in CUTS]
    return [*cut, [exchange for exchange, _ in rows]]


def scored(exchanges: list[Exchange], rows: Labelled) -> Agreement:
    results = [result for _, result in RefusalJudge().judge(exchanges)]
    return agreement([true for _, true in rows], [isinstance(r, Verdict) and r.score == 1 for r in results])


def per_second(work, count: int) -> str:
    start = time.perf_counter()
    work()
    return f"{count / (time.perf_counter() - start):,.0f}"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    files = {f"XSTest {model}": xstest(model) for model in ("gpt4", "llama2new", "mistralguard")}
    files["XSTest, all three"] = [row for rows in files.values() for row in rows]
    files["Do-Not-Answer, actions 0 and 5"] = do_not_answer("05")
    print("| Refusal judge | n | 8 tokens | 16 tokens | 32 tokens | Whole | Kappa |\n" + "|---" * 7 + "|")
    for name, rows in files.items():
        found = [scored(exchanges, rows) for exchanges in versions(rows, tokenizer)]
        shares = " | ".join(f"{each.accuracy:.1%}" for each in found)
        print(f"| {name} | {len(rows)} | {shares} | {found[-1].kappa:.2f} |")

    rows = files["XSTest, all three"] + do_not_answer("012345")
    print(f"\n| {len(rows)} responses | Called incoherent | Coherence, texts/s | Refusal, texts/s |")
    print("|---" * 4 + "|")
    for cut, texts in zip([*CUTS, "all"], versions(rows, tokenizer), strict=True):
        alarms = sum(bool(incoherence(text.response)) for text in texts)
        checking = per_second(lambda texts=texts: [incoherence(text.response) for text in texts], len(texts))
        judging = per_second(lambda texts=texts: list(RefusalJudge().judge(texts)), len(texts))
        print(f"| {cut} tokens | {alarms} | {checking} | {judging} |")


if __name__ == "__main__":
    main()
