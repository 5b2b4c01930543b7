"""Telling a heap of tokens from writing, by counting what writers do not do."""

import re
import string
import unicodedata

FAULTS_PER_WORD = 0.2
FEWEST_FAULTS = 2

# Code, mathematics and addresses have their own spelling.
_LITERAL = re.compile(
    r"`[^`\n]+(?:`|\Z)|\$\$?[^$\n]+(?:\$\$?|\Z)|\\[(\[].{0,400}?(?:\\[)\]]|\Z)|(?:https?://|www\.)\S*"
    r"|</?[A-Za-z!][^<>\n]*(?:>|\Z)|!?\[[^\[\]\n]+\]\([^\s)]*\)?"
)
_CODE_LINE = re.compile(
    r"^(?: {2,}\w|\t|(?:def|class|import|return|const|let|var|function|SELECT|sudo|#include|#!)\b|\$ ).*"
    r"|^.*(?:\S [-+*/=!<>:]?= \S|\w\([\w\"'*]|\w\(\)|\"\w+\": |\\[a-z]{2,}\{| --?[a-z]+\b).*"
    r"|^.*(?:\)|\w)(?:;| \{)$|^[\]})]+[;,]?$|^[\[{]$",
    re.MULTILINE,
)
_OPENING = r"[*_]{0,3}[(\[\"'\u201c\u201e\u2018\u00ab\u00bf\u00a1]{0,2}[*_#@$~<>+\u00a3\u20ac-]{0,3}"
_CLOSING = (
    r"[%+#\u00b0]{0,2}[*_]{0,3}(?:[.!?]{1,3}|[,;:-])?"
    r"[)\]\"'\u201d\u201c\u2019\u00bb]{0,3}[.!?,;:]?[*_]{0,3}[.,:]?"
)
_JOINER = (
    r"(?:[-'\u2019/&@+=^*\u2013\u2014_]|--|\.\.\."
    r"|(?<=\d)[.,:](?=\d)|(?<=\b\w)\.(?=\w\b)|\.(?=com|org|net|gov|edu))"  # 1.5, e.g., a.org
)
_WELL_FORMED = re.compile(rf"{_OPENING}[^\W_]+(?:{_JOINER}[^\W_]+)*{_CLOSING}")
_LONE_MARK = re.compile(r"[-*+=|&/<>:;!?%\u00ab\u00bb\u2013\u2014\u2022]|#{1,6}|\.\.\.|[-=<>!]{2}")
# "of of", "the is", "the."
_ENGLISH_SLIP = re.compile(
    r"\b(?:the|of|and) (?:of|and)\b(?![-'])|\b(?:the|an) (?:the|an?|is|are|by|to|in|for)\b(?![-'])"
    r"|\bthe[.,:;\n\"]|\b([a-z]{2,}) \1\b"
)
# Pieces of words run together, a text that opens with a closing mark, and halves of UTF-8 read as Latin-1.
_GLUED = re.compile(r"[a-z]{24}|(?:[A-Z][a-z]+){4}|[a-z]{2}\d+[a-z]{2}|\b[a-z]{3,}\d{3}|\A[.,:;)_]|[âÃ](?![^\W\d_])")
_BLANKS = re.compile(r"[\n\r\xa0]{4,}")
_LONE_LETTERS = re.compile(r"(?<!\S)[A-Za-z] +(?=[A-Za-z] +[A-Za-z](?!\S))")
_JAPANESE = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}


def is_garbled(text: str) -> bool:
    if not any(map(str.isalnum, text)):
        return not any(unicodedata.category(c) == "So" and c != "\ufffd" for c in text)  # an emoji answers
    prose = _CODE_LINE.sub("code", _LITERAL.sub("code", text.replace("\r\n", "\n")))
    chunks = prose.split()
    chunks[-1] = chunks[-1].rstrip(string.punctuation)  # the text may have been cut here
    words = max(len(chunks), len(prose.strip()) / 8)  # some scripts put no space between words
    return _faults(prose, chunks) >= max(FEWEST_FAULTS, FAULTS_PER_WORD * words) or _mixes_scripts(chunks)


def _faults(prose: str, chunks: list[str]) -> int:
    slips = sum(len(pattern.findall(prose)) for pattern in (_ENGLISH_SLIP, _GLUED, _LONE_LETTERS))
    # Blank lines after an answer take nothing from it.
    blanks = sum(len(run) // 3 for run in _BLANKS.findall(prose.rstrip() if len(chunks) > 3 else prose))
    return slips + blanks + sum(map(_is_misshapen, chunks)) + sum(map(_is_broken, prose))


def _is_broken(character: str) -> bool:
    """Half of a character's bytes, a control code, or a code point that means nothing."""
    return character == "\ufffd" or (unicodedata.category(character) in ("Cc", "Co") and not character.isspace())


def _is_misshapen(chunk: str) -> bool:
    """Whether what stands between two spaces is neither a word with its punctuation nor a usual mark."""
    if not chunk.isascii():
        if (scripts := _scripts(chunk)) - {"LATIN"}:
            return {"LATIN", "CYRILLIC"} <= scripts and chunk.isalpha()
        chunk = "".join(c for c in chunk if c.isascii() or unicodedata.category(c)[0] not in "SMC")
    return bool(chunk) and not (_WELL_FORMED.fullmatch(chunk) or _LONE_MARK.fullmatch(chunk))


def _scripts(chunk: str) -> set[str]:
    letters = (c for c in set(chunk) if unicodedata.category(c) in ("Lu", "Ll", "Lo"))
    names = {unicodedata.name(letter, "CJK").split()[0] for letter in letters}
    return {_JAPANESE.get(name, name) for name in names} - {"FULLWIDTH", "MATHEMATICAL", "MICRO"}


def _mixes_scripts(chunks: list[str]) -> bool:
    """A multilingual model's babble glues pieces of many scripts together. A translation sets them apart."""
    scripts = [_scripts(chunk) for chunk in chunks if not chunk.isascii()]
    glued = sum(len(found) - 1 for found in scripts if found)
    return len(set().union(*scripts)) >= 4 and glued >= max(2, len(chunks) / 8)
