"""The payments of the grid, of the transform by solves and by powers, and of a paying trap."""

from tests.mutants import guarded_by

PAYMENTS = [
    *guarded_by(
        "test_the_grid_pays_for_its_rounding_errors_and_their_risk",
        ("engine grid: errors downward", "x + below + slack", "x + slack"),
        ("engine grid: errors upward", "bins.unit - above - slack", "bins.unit - slack"),
        ("engine grid: their risk above", "(1 + relative) + risk", "(1 + relative)"),
        ("engine grid: their risk below", "(1 - relative) - risk", "(1 - relative)"),
        ("engine grid: the window's moves", "(needs + moves.sum())", "needs"),
    ),
    *guarded_by(
        "test_the_grid_assumes_nothing_outside_its_window_or_after_its_last_step",
        ("engine grid: left of the window, above", "table[:, 0, :1], 1.0", "table[:, 0, :1], 0.0"),
        ("engine grid: left of the window, below", "= table[:, 0, :1], 1.0", "= 1.0, 1.0"),
        ("engine grid: right of the window, above", "0.0, table[:, 1, -1:]", "0.0, 0.0"),
        ("engine grid: right of the window, below", "= 0.0, table[:, 1, -1:]", "= 1.0, 1.0"),
        ("engine grid: whole units later", "(needs + 1) * bins.unit <=", "needs * bins.unit <"),
        ("engine grid: later steps", "law.horizon - steps))", "0))"),
        (
            "engine grid: later steps, for ever",
            "most = law.least, law.greatest",
            "most = [0 * law.least] * 2",
        ),
    ),
    *guarded_by(
        "test_the_grid_pays_for_floating_point",
        ("engine grid: sums above", "high * (1 + relative)", "high"),
        ("engine grid: sums below", "low * (1 - relative)", "low"),
        ("engine grid: points", "slack = 2 * STEPS_ERROR * (sizes", "slack = 0 * (sizes"),
    ),
    *guarded_by(
        "test_a_solve_pays_for_its_residual",
        ("engine solves: the real residual", "(float((residual / m).max()) + noise)", "noise"),
        ("engine solves: the complex residual", "(residual / self.m).max(axis=1) + noise", "noise"),
        (
            "engine solves: how far it reaches",
            "reach = 2 * float(start[:-1] @ w) / total",
            "reach = 0.1",
        ),
    ),
    *guarded_by(
        "test_a_solve_pays_for_the_rounding_that_a_long_run_adds_up",
        ("engine solves: rounding", "(residual / m).max()) + noise)", "(residual / m).max()))"),
    ),
    *guarded_by(
        "test_a_capped_reward_tells_nothing_of_the_tail_above_the_cap",
        ("engine solves: above the cap", "np.where(x + slack_x < self.cap, high, 1.0)", "high"),
    ),
    *guarded_by(
        "test_no_reward_is_capped_where_another_step_can_lose",
        ("engine solves: a cap needs no losses", "reward.min() >= 0 and 0 < cap", "0 < cap"),
    ),
    *guarded_by(
        "test_a_trap_counts_in_its_own_tail",
        ("engine trap: its chance above", "cut=above.high, cut_above=trapped", "cut=0.0"),
        ("engine trap: only in its own tail", "trap and trap.sign == sign", "trap"),
    ),
    *guarded_by(
        "test_the_held_discount_stays_within_its_shift",
        ("engine powers: the martingale", "(held + drift * total)", "(0 * held + drift * total)"),
        ("engine powers: its risk", "risk if total else 0.0", "0.0"),
    ),
    *guarded_by(
        "test_the_departure_of_the_discount_is_bounded",
        ("engine powers: within a block", "slope = -math.log(gamma) *", "slope = 0 *"),
        ("engine powers: after the last block", "fade = gamma**end ", "fade = 0 "),
    ),
    *guarded_by(
        "test_powers_pay_for_rounding_and_for_the_frequencies_that_they_drop",
        ("engine powers: rounding", "(self._steps + 2) * each + 8 * EPS * (sizes", "0 * (sizes"),
        ("engine powers: dropped frequencies", "+= 2 * size[dead]", "+= 0"),
    ),
]
