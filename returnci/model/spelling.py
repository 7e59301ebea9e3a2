"""Which names may be slips for others. This decides only what is doubted, never what is read."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from statistics import median_low

Pairs = set[tuple[int, int]]

# What sets the members of a series apart, as in S1, stage II, AAA, PF, HIV+ or healthy_m.
_CODE = re.compile(
    r"(?<![A-Z])(?:[A-Z]{1,2}|[IVX]+|([A-Z])\1+)(?![A-Za-z])"
    r"|(?<![A-Za-z])(?:[a-z]|[ivx]+)(?![A-Za-z])|[\W\d_\u4e00-\u9fff]+"
)
# A gap between two numbers keeps them apart, and a dash before one or at the end is a sign.
_GAP = re.compile(r"[\s_.-]+(?=[^\W\d])|(?<=[^\W\d])[\s_.]+|[\s_.]+$")
_ACCENT, _NUMBER = re.compile(r"[\u0300-\u036f]"), re.compile(r"\d{1,18}")
_LETTER, _NO_LETTERS = re.compile(r"[^0]"), re.compile(r"[\W\d_]+")
_UNHEARD = re.compile(r"(?<=.)[aeiouy]|(.)(?=\1)")
_CONSONANTS = 4  # With fewer, names that differ only in their vowels are other words.


def _unaccented(name: str) -> str:
    return name if name.isascii() else _ACCENT.sub("", unicodedata.normalize("NFKD", name))


def _folded(name: str) -> str:
    """Without letter case, accents and the gaps between words."""
    return _GAP.sub("", _unaccented(name)).casefold()


def _stem(name: str) -> str:
    return _CODE.sub("", _unaccented(name)).casefold()


def _variants(name: str) -> set[str]:
    """Names share one if a letter is added, lost, changed or moved, or only vowels and doubles."""
    name = _folded(name)
    bare = _UNHEARD.sub("", name)
    shorter = {name[:at] + name[at + 1 :] for at in range(len(name) + 1)}
    return shorter | ({f"{bare}\n"} if len(bare) >= _CONSONANTS else set())


def _out_of_step(series: Sequence[str]) -> set[str]:
    """The numbered names that break a series, as 44 does in 1, 2, 3, 44 and SS1 in S1, S2, SS1."""
    numbered = [name for name in series if _NUMBER.search(name)]
    shapes = [_LETTER.sub("a", _NO_LETTERS.sub("0", name)) for name in numbered]
    usual, times = Counter(shapes), Counter(map(int, _NUMBER.findall(" ".join(numbered))))
    step = median_low([b - a for a, b in pairwise(sorted(times))] or [0])
    odd = [x for x in times if times[x] == 1 and not (x - step in times or x + step in times)]
    return {
        name
        for name, shape in zip(numbered, shapes, strict=True)
        if (usual[shape] == 1 and len(numbered) > 2)
        or (len(odd) == 1 and str(*odd) in _NUMBER.findall(name))
    }


def slips(names: Sequence[str], doubted: Sequence[int], known: Sequence[int], first: int) -> Pairs:
    """The positions of each `doubted` name and of a `known` one that is one slip away.

    A name in the same series as a known one is no slip, unless it is out of step. The `first`
    may be, as a starting wealth is.
    """
    stems, series = list(map(_stem, names)), defaultdict(list)
    for name, stem in zip(names, stems, strict=True):
        series[stem].append(name)
    shared = {stems[at] for at in {*known} - {*doubted}}
    odd = {stem: _out_of_step(series[stem]) for stem in {stems[at] for at in doubted}}
    apart = (at for at in doubted if at != first and names[at] in odd[stems[at]])
    unlike = {*apart, *(at for at in doubted if stems[at] not in shared)}
    return alike(names, unlike, known, _variants)


def alike(
    names: Sequence[str],
    doubted: Iterable[int],
    known: Sequence[int],
    forms: Callable[[str], set[str]] = lambda name: {_folded(name)},
) -> Pairs:
    """As `slips`, for two names that have one of their `forms` in common."""
    having = defaultdict(list)
    for at in doubted:
        for form in forms(names[at]):
            having[form].append(at)
    shared = ((at, forms(names[at]) & having.keys()) for at in (known if having else ()))
    return {
        (slip, at) for at, both in shared for form in both for slip in having[form] if slip != at
    }
