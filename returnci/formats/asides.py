"""Rows that are no data: empty ones, repeats of the header, units, comments and labelled summaries.

A row is skipped only if it could not be read as data, and is evidently not a slip in the data.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

from returnci.core.settings import to_float
from returnci.formats.source import Cells
from returnci.model.expressions import Valuation
from returnci.numerics.segments import Mask

CURRENCIES = (
    *("usd", "eur", "gbp", "chf", "jpy", "cny", "cad", "aud", "nzd", "inr", "sek", "nok", "dkk"),
    *("pln", "czk", "huf", "brl", "mxn", "zar", "krw", "sgd", "hkd", "kr", "zł", "kč"),
)
_UNITS = frozenset(
    (
        *CURRENCIES,
        *("euro", "euros", "dollar", "dollars", "pounds", "cents", "qaly", "qalys", "percent"),
        *("unit", "units", "points", "pts", "utils", "number", "numeric", "float", "text"),
        *("s", "ms", "sec", "seconds", "minutes", "h", "hours", "days", "weeks", "months", "years"),
        *("per", "second", "minute", "hour", "day", "week", "month", "year", "hr", "yr"),
        *("kg", "g", "m", "km", "mm", "kwh", "mwh", "k", "thousands", "millions", "keur", "kusd"),
        *("in", "per", "step", "run", "year", "cycle"),
    )
)
DASHES = frozenset({"-", "\N{EN DASH}", "\N{EM DASH}"})
_MISSING = re.compile(r"(?i)\W*(n/?a|nan|inf|null|none|missing|error|failed|tbd|\?)\W*")
# A spreadsheet shows a failed formula as #DIV/0! or #N/A, and a narrow column as ####.
_FAILURE = re.compile(r"#(#+|N/?[A-Z]|[^\sa-z]+[!?]|ERROR|GETTING_DATA)")
_COMMENT = re.compile(r"(?i)#|//|```$|(notes?|comments?|sources?|remarks?|quelle|hinweis)\s*:")
_HASHED = re.compile(r"#\w+")
# Fewer words than this may be a label whose row was left unfinished. It decides what is refused.
_SENTENCE = 3
# The cells of a column that show whether it holds numbers. Enough to judge by, few for speed.
_SAMPLE = 100
_BESIDE = 8  # The most rows in a block of statistics.


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", re.sub(r"\d+", "0", text).casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


_CLEAR = frozenset(
    _words(
        """
        total totals subtotal sum summary overall mean average avg median std stdev stddev stdevp
        stderr deviation variance count counta minimum maximum percentile quantile quartile
        statistics stats skewness kurtosis
        summe gesamt gesamtsumme gesamtergebnis zwischensumme insgesamt ergebnis mittelwert mittel
        durchschnitt standardabweichung stabw stdabw varianz anzahl
        totaux somme moyenne médiane écart ecartype nombre
        totales suma promedio mediana desviación desvest varianza recuento mínimo máximo
        totale somma deviazione conteggio massimo totais soma desvio variância contagem
        totaal eindtotaal gemiddelde gemiddeld mediaan standaarddeviatie standaardafwijking aantal
        summa totalt medelvärde medel genomsnitt gennemsnit gjennomsnitt standardavvikelse antal
        antall yhteensä keskiarvo keskihajonta razem średnia odchylenie celkem součet průměr
        összesen összeg átlag szórás toplam ortalama jumlah tổng σύνολο άθροισμα
        итого итог всего сумма среднее медиана отклонение дисперсия количество минимум максимум
        разом всього середнє المجموع الإجمالي المتوسط ממוצע
        合计 总计 总和 小计 求和 平均 平均值 标准差 方差 中位数 计数 最小值 最大值
        合計 總計 総計 小計 平均値 標準差 標準偏差 中央値 件数 個数 最小値 最大値
        합계 총계 소계 평균 표준편차 중앙값 개수 최소값 최대값 최솟값 최댓값
        """
    )
)
# These also serve as names of states, actions, policies and people.
_POSSIBLE = frozenset(
    _words(
        """
        min max n sd se sem var dev error range mode best worst lowest highest all media som moy
        tot cuenta iqr ci q1 p95 мин макс 最小 最大 최소 최대 ø μ Σ
        """
    )
)
_FILLERS = frozenset(
    _words(
        """
        grand sub standard st s p sample of the per run runs episode episodes return returns reward
        rewards value type général sous estándar típica padrão standardowe стандартное общий
        """
    )
)
_KNOWN = _CLEAR | _POSSIBLE | _FILLERS


class Naming(IntEnum):
    """How plainly a cell names a statistic."""

    NONE = 0
    POSSIBLE = 1
    CLEAR = 2


def naming(cell: str) -> Naming:
    if _FAILURE.fullmatch(cell.strip()):
        return Naming.NONE
    words = {word for word in _words(cell) if not word.isdigit()}
    only = words <= _KNOWN
    if words & _CLEAR:
        return Naming.CLEAR if only else Naming.POSSIBLE
    return Naming.POSSIBLE if only and words & _POSSIBLE else Naming.NONE


def is_comment(cell: str) -> bool:
    return bool(_COMMENT.match(cell.strip())) and not _FAILURE.fullmatch(cell.strip())


def is_unit(cell: str) -> bool:
    words = re.findall(r"[^\W_]+", re.sub(r"^\s*1\s*/(?=\s*[a-z])", "", cell.lower()))
    signed = any(sign == "%" or unicodedata.category(sign) == "Sc" for sign in cell)
    return bool(words or signed) and set(words) <= _UNITS


def roughly(cell: str) -> float:
    """A number with either decimal mark and no other, or NaN."""
    return to_float(cell.replace(",", "."))


def _is_number(cell: str) -> bool:
    return math.isfinite(roughly(cell))


def _is_numbered(column: Cells) -> bool:
    """Whether a sample of the column has only numbers, apart from names of statistics."""
    others = [cell for cell in column[:: 1 + len(column) // _SAMPLE] if not naming(cell)]
    return bool(others) and all(map(_is_number, others))


def filler(header: Sequence[str], columns: Sequence[Cells]) -> Mask:
    """The empty rows and the repeats of the header. In one column, an empty cell is no such row."""
    if not (doubtful := columns[0].blank | columns[0].equal(header[0])).any():
        return doubtful  # This only saves time.
    empty = np.all([column.blank for column in columns], axis=0) & (len(columns) > 1)
    repeat = np.all(list(map(Cells.equal, columns, header)), axis=0)
    # Under a header of numbers, such as the states 0 and 1, a row may equal it by chance.
    return np.asarray(empty | (repeat & (not all(map(_is_number, header)))))


class Columns(NamedTuple):
    """A table's columns, and which of them hold amounts and labels."""

    every: Sequence[Cells]
    amounts: Sequence[Cells]
    labels: Mapping[str, Cells]
    valuation: Valuation

    def remarks(self, rows: Mask) -> Mask:
        """The comments among these rows, and a row of units under the header."""
        found = rows & self._comments()
        for top in np.flatnonzero(rows & ~found)[:1]:
            found[top] = self._holds_units(top)
        return found

    def _is_figure(self, cell: str) -> bool:
        """A parameter's name could pass for a unit."""
        return any(map(str.isdigit, cell)) or bool(self.valuation.mentioned(cell))

    def _comments(self) -> Mask:
        first, *rest = self.every
        alone = np.all([column.blank for column in rest], axis=0)
        found = first.worded(is_comment) & (alone | bool(self.amounts))
        if self.labels and alone.any():
            found |= alone & first.where(lambda cell: len(cell.split()) >= _SENTENCE)
        if rest and found.any():  # A name such as #1 begins data, even in an unfinished row.
            names = (each.pool for each in self.labels.values() if each is not first)
            found &= ~first.where(set(chain(*names)).__contains__) & ~first.where(_HASHED.fullmatch)
        for row in np.flatnonzero(found).tolist():
            found[row] = not any(self._is_figure(c[row]) for c in self.amounts if c is not first)
            if first[row].lstrip()[0].isalpha():  # `source: a` may name a run or a state.
                found[row] &= not any(self._is_datum(column, row) for column in rest)
        return found

    def _is_datum(self, column: Cells, row: int) -> bool:
        """Whether a cell is a value, stands for a missing one, or is that of another row too."""
        if not (cell := column[row].strip()):
            return False
        named = any(cell in each.pool for each in self.labels.values() if each is not column)
        missing = cell in DASHES or _MISSING.fullmatch(cell) or _FAILURE.fullmatch(cell)
        again = np.count_nonzero(column.equal(column[row])) > 1
        return bool(_is_number(cell) or missing or named or again)

    def _holds_units(self, row: int) -> bool:
        whole, cells = ([c[row].strip() for c in each] for each in (self.every, self.amounts))
        failed = any(_MISSING.fullmatch(cell) or _FAILURE.fullmatch(cell) for cell in cells)
        if failed or any(map(self._is_figure, whole)):
            return False
        # A dash says "no unit". Beside the name of a state or a run, it is a missing number.
        nameless = all(not cell or cell in DASHES or is_unit(cell) for cell in whole)
        if len(whole) > 1 and nameless and DASHES & set(cells):
            return True
        return any(is_unit(cell) or re.fullmatch(r"\[.+\]|\(.+\)", cell) for cell in cells)

    def summaries(self) -> set[int]:
        """The rows of a table of states that are labelled as a total, a mean or the like.

        A state may well be called `max`, so the label must stand where the row could not be data.
        """
        rows = range(len(self.every[0]))
        ends = {*takewhile(self._is_summary, rows), *takewhile(self._is_summary, rows[::-1])}
        found = set(ends)
        for column in self.labels.values():  # The reader of the table judges any other empty cell.
            within = (row for row in np.flatnonzero(column.blank).tolist() if row not in ends)
            found.update(takewhile(partial(self._is_summary, at_end=False), within))
        return found if len(found) < len(rows) else set()

    def _is_summary(self, row: int, at_end: bool = True) -> bool:
        own = {column[row].strip() for column in self.labels.values()}
        entered = self.labels["next_state"].pool if "next_state" in self.labels else ()
        for column in self.every:
            word = column[row].strip()
            # In place of an amount, a word such as "error" is a missing number.
            vague = at_end and column not in self.amounts
            if naming(word) < (Naming.POSSIBLE if vague else Naming.CLEAR):
                continue
            if word in own and column[row] in entered:
                continue
            if "" in own and own <= {"", word}:
                return True
            if at_end and not self.valuation.mentioned(word) and self._among_numbers(column, row):
                return True
        return False

    def _among_numbers(self, column: Cells, row: int) -> bool:
        """Whether a statistic's name stands where the rest of its row can only be statistics."""
        state, entered = self.labels["state"], self.labels.get("next_state")
        if column not in self.labels.values():
            # A word such as `max` counts only beside a plainer one, as in pandas' `describe`.
            beside = column[max(row - _BESIDE, 0) : row + _BESIDE + 1]
            return Naming.CLEAR in map(naming, beside) and _is_numbered(column)
        # At the top, it may be a state in which runs only start.
        last = column is state and row > len(state) / 2 and state.equal(state[row]).sum() == 1
        if not last or entered is None or not _is_number(entered[row]):
            return False
        unknown = entered[row] not in state.pool and entered.equal(entered[row]).sum() == 1
        return unknown or (naming(state[row]) is Naming.CLEAR and _is_numbered(state))
