"""The columns of any supported file, whatever they mean."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from causal_assets.corpora.columnar import read_parquet
from causal_assets.corpora.delimited import read_delimited
from causal_assets.corpora.layouts import KNOWN_NAMES
from causal_assets.corpora.limits import check_bytes
from causal_assets.corpora.raw_table import RawTable, name_key, naming
from causal_assets.corpora.records import read_json, read_lines
from causal_assets.corpora.text_files import NOT_TEXT, OPENERS, open_text
from causal_assets.corpora.workbooks import read_workbook
from causal_assets.errors import CausalError

TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt")


def read_columns(path: Path, columns: Mapping[str, str], sheet: str | None = None) -> dict[str, list[str]]:
    """For `{"truth": "Final Label"}`, `{"truth": [one text a row]}`. A blank cell is the empty string."""
    with naming(str(path)):
        table = read_table(path, columns.values(), sheet)
        return {role: [text or "" for text in table.texts(name)] for role, name in columns.items()}


def read_table(path: Path, wanted: Iterable[str] = (), sheet: str | None = None) -> RawTable:
    """`wanted` names help to tell the header from a title. Call it inside `naming`."""
    if path.is_dir():
        raise CausalError("it is a folder. Name a file in it, or give a Hugging Face dataset folder as `hub`.")
    try:
        check_bytes(path.stat().st_size)
        return _by_suffix(path, KNOWN_NAMES | set(map(name_key, wanted)), sheet)
    except FileNotFoundError as error:
        raise CausalError("there is no such file. Check the path.") from error
    except OSError as error:
        raise CausalError(f"{error.strerror or error}.") from error
    except UnicodeError as error:
        raise CausalError(NOT_TEXT) from error


def _by_suffix(path: Path, known: Collection[str], sheet: str | None) -> RawTable:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, known, sheet)
    if suffix in OPENERS:
        suffix = Path(path.stem).suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        raise CausalError(
            f"its name does not end in a known format. Use {', '.join(TEXT_SUFFIXES)} "
            "(each also as .gz or .xz), .parquet or .xlsx."
        )
    with open_text(path) as text:
        if suffix == ".txt":
            return read_lines(text)
        if suffix in (".csv", ".tsv"):
            return read_delimited(text, known, "\t,;|" if suffix == ".tsv" else ",;\t|")
        return read_json(text, known)
