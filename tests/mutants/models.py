"""The payments of the proofs for known models."""

from tests.mutants import Payment

PAYMENTS = [
    Payment(
        "both sides: half of delta each",
        "self.delta / 2 if",
        "self.delta if",
        "test_the_papers_examples",
    ),
]
