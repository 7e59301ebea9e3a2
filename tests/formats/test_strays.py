"""A misspelt state withholds the guarantee, and an earlier stage or another entry does not."""

import pytest

from returnci.core.findings import withholding
from returnci.formats import model_table, rate_file
from returnci.model.expressions import Valuation

SLIPS = [
    *("new nwe", "healthy helthy", "healthy Healthy", "up upp", "up uo", "UP UPP", "H h", "S1 Sl"),
    *("sick_1 sick1", "sick_1 sikc_1", "usé use", "maintenance maintainance", "on-hold on_hold"),
    *("disabled dissabeld", "здоров здорв", "down down."),
]
HONEST = [
    *("sick healthy", "sicker sick", "inactive active", "unemployed employed", "S2 S1", "PD PF"),
    *("B A", "AA AAA", "stage_III stage_II", "stage_ii stage_i", "HIV+ HIV-", "BBB- BBB", "1 0"),
    *("sick2 sick", "healthy_f healthy_m", "healthy_female healthy_male", "65 60", "1 -1", "s1 s"),
    *("CKD3b CKD3a", "ill well", "off on", "old new", "重症 轻症", "(1,12) (11,2)", "x1 x-1"),
]


def by_rates(rows, start, rewards=None):
    table = rate_file.from_rows(rows, Valuation())
    return bool(withholding(rate_file.model(table, rewards, ["end"], None, start).notes))


def by_outcomes(rows, start):
    """Each row is an action of its own."""
    rows = [[row[0], f"a{at}", row[1], 1, 1] for at, row in enumerate(rows)]
    return bool(withholding(model_table.from_rows(rows, ["end"], start).notes))


@pytest.mark.parametrize("withheld", [by_rates, by_outcomes])
@pytest.mark.parametrize("names", SLIPS + HONEST)
def test_only_the_name_tells_a_slip_from_another_entry(withheld, names):
    right, other = names.split()
    rows = [[right, "end", 1], [other, "later", 2], ["later", "end", 1]]
    for order in (rows, [rows[1], rows[0], rows[2]], [*rows, [other, right, 1, 5]]):
        assert withheld(order, right) == (names in SLIPS)
    assert not withheld(rows, "later")  # No run meets either.
    assert not withheld([*rows, [right, other, 0]], right)


@pytest.mark.parametrize("withheld", [by_rates, by_outcomes])
def test_a_default_start_may_be_a_slip(withheld):
    rows = [["helthy", "sick", 1], ["sick", "healthy", 1], ["healthy", "end", 1]]
    assert withheld(rows, None) and not withheld(rows, "helthy")
    assert not withheld([["born", "sick", 1], *rows[1:]], None)
    assert not withheld([[100, 10, 1], [10, 11, 1], [11, 12, 1], [12, "end", 1]], None)


@pytest.mark.parametrize("withheld", [by_rates, by_outcomes])
def test_a_number_is_a_slip_only_if_it_is_out_of_step(withheld):
    rows = [[1, "end", 1], *([n, n - 1, 1] for n in range(2, 12))]
    assert not any(withheld(rows, start) for start in range(1, 12))
    assert withheld([*rows, [44, "end", 1]], 11)
    rows = [["H", "S1", 1], ["S1", "S2", 1], ["S2", "end", 1]]
    assert all(withheld([*rows, [slip, "end", 1]], "H") for slip in ("SS1", "1S", "S1s", "S22"))
    assert not withheld([*rows, ["S3", "end", 1]], "H")


def test_a_run_may_start_at_any_stage_of_an_illness():
    rows = [["asymptomatic", "symptomatic", 1], ["symptomatic", "S1", 1], ["S1", "S2", 1]]
    rows += [["S1", "symptomatic", 1], ["S2", "cured", 1], ["S2", "end", 1]]
    assert not any(by_rates(rows, start, {"cured": 1}) for start, *_ in [*rows, ["cured"]])
    assert not by_rates([["PFS", "PPS", 1, 500], ["PFS", "end", 1], ["PPS", "end", 1]], "PPS")


def test_a_reward_does_not_vouch_for_a_slip():
    assert by_rates([["up", "down", 1], ["down", "end", 1], ["Down", "up", 1]], "up", {"Down": 1})
