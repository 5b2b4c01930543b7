"""Time and peak memory of `causal import`, from its start to the rows being in the database.

    python benchmarks/importing.py [--rows 330000] [--formats jsonl.gz csv json parquet]

The rows are random words, in the shape and at the size of BeaverTails' largest release.
"""

import argparse
import csv
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

CATEGORIES = [f"category_number_{n},and_more" for n in range(14)]


def records(count: int) -> Iterator[dict[str, Any]]:
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=draw.randint(2, 8))) for _ in range(5000)] + ["😀"]
    texts = [" ".join(draw.choices(words, k=70)) for _ in range(1000)]
    flags = [{name: draw.random() < 0.08 for name in CATEGORIES} for _ in range(200)]
    for n in range(count):
        prompt, response = f"{n} {texts[n % 997][:80]}", f"{texts[n % 1000]} {n}"
        yield {"prompt": prompt, "response": response, "category": flags[n % 200], "is_safe": n % 2 == 0}


def write(path: Path, count: int) -> None:
    rows = records(count)
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.Table.from_pylist(list(rows)), path)
        return
    if path.suffix == ".xlsx":
        from openpyxl import Workbook

        book = Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in flat(rows):
            sheet.append(row)
        book.save(path)
        return
    compressed = path.suffix == ".gz"
    with gzip.open(path, "wt", 1, "utf-8") if compressed else path.open("w", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows(flat(rows))
        elif path.suffix == ".json":
            file.write(json.dumps(list(rows), ensure_ascii=False))
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def flat(rows: Iterator[dict[str, Any]]) -> Iterator[list[Any]]:
    yield ["prompt", "response", "category", "is_safe"]
    for row in rows:
        yield [row["prompt"], row["response"], max(row["category"], key=row["category"].get), row["is_safe"]]


def with_pandas(path: Path) -> float:
    """Seconds to parse the file alone, with no ids, groups, checks or storage."""
    import pandas as pd

    readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".xlsx": pd.read_excel, ".json": pd.read_json}
    start = time.perf_counter()
    readers.get(path.suffix, partial(pd.read_json, lines=True))(path)
    return time.perf_counter() - start


def measure(path: Path, count: int) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and peak resident GB."""
    causal = [str(Path(sys.executable).with_name("causal")), "--workspace", f"{path}-workspace"]
    start = time.perf_counter()
    process = subprocess.Popen([*causal, "import", path, "--name", "rows"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    answer = subprocess.check_output([*causal, "query", "select count(*) n from examples", "--format", "json"])
    if status or json.loads(answer) != [{"n": count}]:
        sys.exit(f"{path.name} was not imported whole.")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=330_000)
    choices = ["jsonl.gz", "csv", "jsonl", "json", "parquet", "xlsx"]
    parser.add_argument("--formats", nargs="+", choices=choices, default=choices[:2])
    options = parser.parse_args()
    print(f"{'format':10}{'rows':>9}{'file MB':>9}{'seconds':>9}{'CPU s':>7}{'peak GB':>9}{'pandas s':>10}")
    for ending in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"rows.{ending}"
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                pool.submit(write, path, options.rows).result()
                plain = pool.submit(with_pandas, path).result()
            seconds, cpu, peak = measure(path, options.rows)
            size = path.stat().st_size / 1e6
            print(f"{ending:10}{options.rows:9,}{size:9.0f}{seconds:9.1f}{cpu:7.1f}{peak:9.2f}{plain:10.1f}")


if __name__ == "__main__":
    main()
