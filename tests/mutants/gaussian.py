"""The payments for a linear-Gaussian system."""

from tests.mutants import guarded_by

PAYMENTS = [
    *guarded_by(
        "test_the_padding_covers_the_errors_of_the_mean_and_the_variance",
        ("gaussian: the mean's error", "_sigmas * (2 * self.forms.mean_error + ", "_sigmas * ("),
        ("gaussian: the variance's error", "blur = self.forms.variance_error + ", "blur = "),
        (
            "gaussian: the tail of a normal error",
            "return 32 if self.loop.linear",
            "return 1 if self.loop.linear",
        ),
        ("gaussian: the tail of a quadratic error", "linear else 1_400", "linear else 32"),
        ("gaussian: padding of a normal law", "self.mean, self.padding)", "self.mean, 0.0)"),
        ("gaussian: padding of a quadratic law", "slack + self.padding", "slack"),
    ),
    *guarded_by(
        "test_the_closed_forms_add_the_padding",
        ("gaussian: padding of Theorem 3", "question.alpha) + law.padding", "question.alpha)"),
        ("gaussian: padding of its radius", "radius=radius + law.padding", "radius=radius"),
        ("gaussian: the distance to the value", "half + abs(law.mean - value)", "half"),
        ("gaussian: Cantelli's level", "law.std / math.sqrt(question.alpha)", "law.std"),
        ("gaussian: padding of Cantelli's ends", " + self.law.padding", ""),
    ),
    *guarded_by(
        "test_a_return_that_the_padding_would_swamp_is_refused",
        (
            "gaussian: too much padding",
            "self.padding <= _WELL_KNOWN * self.std or",
            "self.padding <= math.inf or",
        ),
    ),
    *guarded_by(
        "test_a_return_that_looks_fixed_keeps_the_spread_that_rounding_may_hide",
        ("gaussian: padding of a fixed return", "self.padding + self._sigmas", "self._sigmas"),
        ("gaussian: spread of a fixed return", " + self._sigmas * self.std", ""),
    ),
    *guarded_by(
        "test_the_range_takes_each_later_reward_at_its_peak",
        ("gaussian: rounding of the range", "sign * first + rounding", "sign * first"),
        ("gaussian: the peak of the reward", "float(constant + gain +", "float(constant +"),
        ("gaussian: rounding of that peak", " + 1e-8 * (abs(constant) + gain)", ""),
    ),
    *guarded_by(
        "test_the_errors_of_the_moments_add_up_along_the_run",
        ("gaussian: rounding of the mean", "share * of_mean", "0 * of_mean"),
        (
            "gaussian: rounding of the variance",
            "share * gamma**2 * of_variance",
            "0 * gamma**2 * of_variance",
        ),
        (
            "gaussian: rounding at every step",
            "errors * [gamma, gamma**2] + added",
            "np.array(added)",
        ),
        ("gaussian: rounding over an endless run", "2 * (total + tail)", "2 * (total)"),
    ),
    *guarded_by(
        "test_inexact_stationary_moments_are_paid_for_by_their_residual",
        ("gaussian: the mean's residual", "of_mean += np.abs(", "of_mean += 0 * np.abs("),
        (
            "gaussian: the variance's residual",
            "of_variance += np.abs(",
            "of_variance += 0 * np.abs(",
        ),
    ),
    *guarded_by(
        "test_the_rest_of_an_endless_quadratic_return_is_paid_for",
        ("gaussian: the chance of a large rest", "slack, math.exp(-order)", "slack, 0.0"),
        ("gaussian: the mean of the rest", "(centre + rest)", "(centre)"),
        ("gaussian: the spread of the rest", "rest), slack + ", "rest), "),
        ("gaussian: hypercontractivity", " * (order - 1)", ""),
        ("gaussian: Markov's factor e", "1.01 * math.e", "1.01"),
        ("gaussian: the rest's spread by the state", "4 * slope @ covariance @ slope + ", ""),
        (
            "gaussian: the rest's spread by later noise",
            "spread += gamma**steps",
            "spread += 0 * gamma**steps",
        ),
        ("gaussian: a cut run has no greatest", "math.inf if unfinished else top", "top"),
    ),
    *guarded_by(
        "test_the_quadratic_transform_states_its_errors",
        ("riccati: the errors of the moments", "terms = 4 * growth", "terms = 0 * growth"),
        ("riccati: a tilted state is larger", "4 * growth * size", "4 * size"),
        ("riccati: rounding at every step", "terms += 16 * EPS", "terms += 0 * EPS"),
        ("riccati: a pivot near 0", "terms / np.maximum(pivots, _LEAST_PIVOT) ** 2", "terms"),
        (
            "riccati: an infinite transform",
            "np.where((pivots > _LEAST_PIVOT) & (error < 0.1), error, np.inf)",
            "error",
        ),
        (
            "riccati: the error of a frequency",
            "np.where(known, 2 * error",
            "np.where(known, 0 * error",
        ),
        ("riccati: dropped frequencies", "errors[done:] = size", "errors[done:] = 0"),
    ),
    *guarded_by(
        "test_the_normal_transform_states_its_errors",
        ("gaussian: rounding of the cumulant", "8 * EPS * values,", "0 * EPS * values,"),
        (
            "gaussian: rounding of a frequency",
            "32 * EPS * (1 + self.cumulant)",
            "0 * EPS * (1 + self.cumulant)",
        ),
    ),
]
