"""The payments of the programmes that go level by level."""

from tests.mutants import guarded_by

PAYMENTS = [
    *guarded_by(
        "test_by_levels_pays_for_rounding",
        ("levels: the best chance, from above", "chance * (1 + error) + _UNDERFLOW", "chance"),
        ("levels: the best chance, from below", "chance * (1 - error) - _UNDERFLOW", "chance"),
    ),
    *guarded_by(
        "test_by_levels_waiting_for_ever_is_no_way_to_arrive",
        (
            "levels: idling is worse than any way out",
            "fill(_LEAST if self._way > 0 else 0.0)",
            "fill(0.0)",
        ),
        ("levels: a loop's chances are raised", "2 * way * looping", "0 * way * looping"),
        (
            "levels: idling may be an ending",
            "if self._costs and not must_end and self._looping:",
            "if False:",
        ),
    ),
    *guarded_by(
        "test_levels_enclose_the_exact_tails",
        ("levels: runs that are still going", "    high[-1] = np.inf", "    pass"),
        (
            "levels: the least amount of a count",
            "low = float(ratios.min())",
            "low = float(ratios[counts > 0].max())",
        ),
    ),
    *guarded_by(
        "test_amounts_below_the_unit_still_count",
        (
            "levels: amounts that count as nothing",
            "return low, np.full(len(totals), np.inf)",
            "return low, low",
        ),
    ),
    *guarded_by(
        "test_levels_pay_for_rounding",
        ("levels: rounding of the mass", "mass[totals], error)", "mass[totals], 0.0)"),
        ("levels: rounding of sums", "sum_error(float(totals.max())) + 2 * EPS", "2 * EPS"),
    ),
    *guarded_by(
        "test_a_cost_past_the_memory_is_not_read_as_a_smaller_one",
        ("levels: costs that were cut", "int(min(self.levels, self.most_levels))", "self.levels"),
    ),
    *guarded_by(
        "test_opening_a_loop_is_paid_for",
        ("levels: loops that pay nothing", "* EPS + moves.error", "* EPS"),
    ),
]
