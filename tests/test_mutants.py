"""The list behind `make mutants` keeps up with the code and the tests."""

from tests.mutants import payments


def test_every_payment_has_one_place_and_one_test():
    listed = payments()
    assert len({each.name for each in listed}) == len(listed) > 0
    assert {each.name: each.fault() for each in listed if each.fault()} == {}
