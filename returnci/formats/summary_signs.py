"""The names and the values by which a row shows itself to be a summary of the others."""

import re
import unicodedata
from enum import IntEnum

import numpy as np

from returnci.numerics.segments import Floats

# The most summary rows that are looked for at each end of a table. A right reading rests on it:
# it is twice the eight rows of pandas' `describe`.
EDGE = 16


def shape(text: str) -> str:
    """The text with 0 for each number, which no naming depends on."""
    return re.sub(r"\d+", "0", text)


def _words(text: str) -> list[str]:
    letters = unicodedata.normalize("NFKD", shape(text).casefold())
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
    words = {word for word in _words(cell) if not word.isdigit()}
    only = words <= _KNOWN
    if words & _CLEAR:
        return Naming.CLEAR if only else Naming.POSSIBLE
    return Naming.POSSIBLE if only and words & _POSSIBLE else Naming.NONE


def precision(cell: str, value: float) -> float:
    """How far a number may be from the one that was rounded to give this cell."""
    decimals = re.search(r"[.,](\d+)(?:[eE]([-+]?\d{1,2}))?\W*$", cell)
    digit = 10.0 ** (int(decimals[2] or 0) - len(decimals[1])) if decimals else 1.0
    # The last term lets a sum match although it was added up in another order.
    return digit / 2 + 1e-12 * abs(value)


def matches(cell: str, value: float, statistics: Floats) -> bool:
    """Whether the cell, whose number is `value`, could be one of the statistics, rounded."""
    return bool((np.abs(statistics - value) <= precision(cell, value)).any())


def moments(numbers: Floats) -> Floats:
    """The sum, the mean, and the usual measures of spread. A run seldom equals one by chance."""
    variances = np.array([numbers.var(), numbers.var(ddof=1)])
    spreads = [*variances, *np.sqrt(variances), np.sqrt(variances[1] / len(numbers))]
    return np.array([numbers.sum(), numbers.mean(), *spreads])


def positions(numbers: Floats) -> Floats:
    """The count, the range, the extremes and the usual quantiles. A run often equals one."""
    quantiles = np.percentile(numbers, [0, 1, 5, 10, 25, 50, 75, 90, 95, 99, 100])
    return np.array([len(numbers), np.ptp(numbers), *quantiles])
