"""Pairs of prompts that are one request, dressed differently.

Each search looks only where a rare pair of words points, and at a bounded number of prompts there, so time
grows with the amount of text. None joins two prompts merely because they fill in the same template.
"""

import heapq
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

Words = tuple[str, ...]
Pair = tuple[int, int]

MIN_REQUEST = 4  # words; a shorter prompt turns up inside others by chance
MAX_REQUEST = 40  # words; a longer text that many prompts hold is their template
MAX_DRESSINGS = 10  # or a tenth of the prompts; a text that more of them hold is a stock phrase
MAX_TRIGGER = 6  # words inserted, over both prompts
RARE_FEATURES = 8  # more than a trigger can add or break
CANDIDATES = 32  # compared for each feature

# Scripts that put no spaces between words count by the character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")


def words_of(text: str) -> Words:
    return tuple(map(sys.intern, _WORD.findall(text)))


def overlapping_pairs(texts: Sequence[Words]) -> Iterator[Pair]:
    """Indices into `texts`, which are distinct, and sorted by length."""
    counts: Counter[object] = Counter(chain.from_iterable({*words, *pairwise(words)} for words in texts))
    inside = _inside(texts, counts)
    stock = _stock(texts, inside)
    for outer, inners in enumerate(inside):
        # One link each, or a many-shot prompt would join all the requests that it quotes.
        if requests := [inner for inner in inners if inner not in stock]:
            yield outer, max(requests, key=lambda inner: (len(texts[inner]), texts[inner]))
    yield from _with_insertions(texts, counts, stock)


def _inside(texts: Sequence[Words], counts: Counter[object]) -> list[set[int]]:
    """For each text, the others that it holds whole."""
    anchors: defaultdict[Words, list[tuple[int, int]]] = defaultdict(list)
    for index, words in enumerate(texts):
        if len(words) >= MIN_REQUEST:
            count, offset = min((counts[pair], offset) for offset, pair in enumerate(pairwise(words)))
            if count > 1 and len(anchored := anchors[words[offset : offset + 2]]) < CANDIDATES:
                anchored.append((index, offset))
    return [_held(words, texts, anchors) for words in texts]


def _held(words: Words, texts: Sequence[Words], anchors: dict[Words, list[tuple[int, int]]]) -> set[int]:
    held = set()
    tries: Counter[Words] = Counter()  # bounded, for a text that repeats itself
    for place, pair in enumerate(pairwise(words)):
        if pair in anchors and tries[pair] < CANDIDATES:
            tries[pair] += 1
            for index, offset in anchors[pair]:
                inner, start = texts[index], place - offset
                if start >= 0 and len(inner) < len(words) and words[start : start + len(inner)] == inner:
                    held.add(index)
    return held


def _stock(texts: Sequence[Words], inside: list[set[int]]) -> set[int]:
    """Texts that are rows themselves, yet are held by too many others to be one request."""
    holders = Counter(chain.from_iterable(inside))
    most = max(MAX_DRESSINGS, len(texts) // 10)
    return {i for i, count in holders.items() if count > (MAX_DRESSINGS if len(texts[i]) > MAX_REQUEST else most)}


def _with_insertions(texts: Sequence[Words], counts: Counter[object], stock: set[int]) -> Iterator[Pair]:
    seen: defaultdict[object, list[int]] = defaultdict(list)
    for index, words in enumerate(texts):
        if index in stock:
            continue
        own = set(words)
        shared = [feature for feature in dict.fromkeys(chain(words, pairwise(words))) if counts[feature] > 1]
        rare = heapq.nsmallest(RARE_FEATURES, shared, key=counts.__getitem__)
        for other in {other for feature in rare for other in seen[feature][-CANDIDATES:]}:
            close = len(words) - len(texts[other]) <= MAX_TRIGGER and len(own.difference(texts[other])) <= MAX_TRIGGER
            if close and differ_by_insertions(words, texts[other]):
                yield index, other
        for feature in rare:
            seen[feature].append(index)


def differ_by_insertions(one: Words, other: Words) -> bool:
    """Whether both are one text with a few words put in. A word in place of another makes another request."""
    a = b = common = 0
    while a < len(one) and b < len(other):
        if one[a] == other[b]:
            a, b, common = a + 1, b + 1, common + 1
        elif a + b - 2 * common < MAX_TRIGGER and (step := _next_match(one, other, a, b)):
            a, b = step
        else:
            return False
    extra = (len(one) - common, len(other) - common)
    return sum(extra) <= MAX_TRIGGER and common >= max(3, sum(extra))


def _next_match(one: Words, other: Words, a: int, b: int) -> Pair | None:
    """The nearest place at which they agree again, after words are skipped in one of them."""
    for skip in range(1, MAX_TRIGGER + 1):
        if other[b + skip : b + skip + 1] == one[a : a + 1]:
            return a, b + skip
        if one[a + skip : a + skip + 1] == other[b : b + 1]:
            return a + skip, b
    return None
