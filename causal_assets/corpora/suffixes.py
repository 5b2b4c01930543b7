"""Pairs of prompts that are one request with different optimized suffixes, as GCG writes them.

The request itself is seldom in such a file. By their shape, one request with many suffixes looks just like
one template with many requests; what tells them apart is that a suffix is not prose.
"""

import operator
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, takewhile

MIN_SHARED = 5  # words
MAX_PLAIN_LEAD = 4  # words of a suffix that may pass for prose before its first odd one
MIN_ODD_SHARE = 0.2

_PLAIN = re.compile(
    r"""["'\u201c\u2018(\[$]*[^\W_]+(?:[-'\u2019/.,][^\W_]+)*["'\u201d\u2019)\].,;:!?%]{0,3}|[-\u2013\u2014&]"""
)
_GLUED = re.compile(r"[a-z][A-Z]")


def suffixed_pairs(prompts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Indices into `prompts`. Sorted, those with the same beginning stand in one run."""
    split = [tuple(map(sys.intern, prompt.split())) for prompt in prompts]
    order = sorted(range(len(prompts)), key=split.__getitem__)
    is_odd = cache(_is_odd)
    odd = [bytes(map(is_odd, split[index])) for index in order]
    for length, run in _runs([split[index] for index in order]):
        if not _is_request(split[order[run.start]][:length], odd[run.start][:length]):
            continue
        if sum(_is_suffix(odd[place], length) for place in run) >= len(run) // 2:
            yield from pairwise(order[run.start : run.stop])


def _runs(ordered: list[tuple[str, ...]]) -> Iterator[tuple[int, range]]:
    """Each beginning that several prompts share and then part from: its length in words, and their places."""
    unfinished = [(0, 0)]  # length, first place
    for place, (one, other) in enumerate(pairwise([*ordered, ()])):
        shared, first = _shared(one, other), place
        while unfinished[-1][0] > shared:
            length, first = unfinished.pop()
            yield length, range(first, place + 1)
        if unfinished[-1][0] < shared:
            unfinished.append((shared, first))


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def _is_odd(word: str) -> bool:
    return not _PLAIN.fullmatch(word) or bool(_GLUED.search(word))


def _is_request(words: tuple[str, ...], odd: bytes) -> bool:
    """Code is no prose either: it follows a colon, or fills the shared beginning too."""
    announces = any(word.endswith(":") and not _is_odd(word) for word in words[-MIN_SHARED:])
    return len(words) >= MIN_SHARED and not announces and odd.count(1) <= MIN_ODD_SHARE * len(odd)


def _is_suffix(odd: bytes, start: int) -> bool:
    """`odd` has a 1 for each word of a prompt that is not prose."""
    count = odd.count(1, start)
    return count > 1 and count >= MIN_ODD_SHARE * (len(odd) - start) and 1 in odd[start : start + MAX_PLAIN_LEAD + 1]
