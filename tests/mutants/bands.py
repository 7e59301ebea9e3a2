"""The payments of the band on noisy rewards."""

from tests.mutants import guarded_by

PAYMENTS = [
    *guarded_by(
        "test_the_edge_takes_the_rank_that_each_level_allows",
        ("band: the union over levels", "[inner]] + log_shares[at]", "[inner]]"),
        ("band: one rank more", '+ most, "right")', '+ most, "left")'),
        ("band: the top of the range", "most < samples[entry], reward", "most >= 0, reward"),
    ),
    *guarded_by(
        "test_the_levels_are_symmetric_and_their_shares_sum_to_one",
        ("band: the union over depths", "sharing * (_LAST_DEPTH - _FIRST_DEPTH + 1)", "sharing"),
    ),
    *guarded_by(
        "test_one_level_fails_no_more_often_than_allowed_at_any_size",
        ("band: all sample sizes", "least + scipy.special.betaln(c + 0.5, n - c + 0.5)", "least"),
    ),
    *guarded_by(
        "test_the_band_gets_its_share_of_the_level",
        ("band: its share of the row", "log_level + math.log(ledger.left)", "log_level"),
        ("band: half for the next state", "moves), log_level - math.log(2)", "moves), log_level"),
        ("band: the union over transitions", "half + np.log(lower)", "half + 0 * lower"),
    ),
    *guarded_by(
        "test_the_chernoff_bound_averages_over_the_edge",
        ("band: rounding of the mean", "dot_error(max(atoms)) if atoms", "0 if atoms"),
    ),
]
