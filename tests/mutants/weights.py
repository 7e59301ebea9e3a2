"""The payments of `importance`."""

from tests.mutants import guarded_by

PAYMENTS = [
    *guarded_by(
        "test_the_wealth_has_mean_one_and_passes_only_at_one_over_the_doubt",
        ("importance: bets see only the past", "self.weights[:-1] - 1", "self.weights[1:] - 1"),
        ("importance: the stakes sum to 1", "np.log(_STAKES) + terms", "terms"),
        ("importance: Ville's level", "wealth >= -math.log(self.doubt)", "wealth >= 1"),
    ),
    *guarded_by(
        "test_the_accounts_add_up",
        (
            "importance: the run gets the rest",
            'episodes"], ledger.left',
            'episodes"], ledger.total',
        ),
        ("importance: two sides", "question.confidence) / sides", "question.confidence)"),
    ),
    *guarded_by(
        "test_thresholds_share_the_confidence",
        ("importance: the union over thresholds", "/ (2 * len(points))", "/ 2"),
    ),
    *guarded_by(
        "test_a_weight_is_rounded_down_and_stops_at_the_horizon",
        ("importance: rounding of a weight", "sum_error(np.diff(found.first) + 2.0) * size", "0"),
    ),
]
