"""Models with scenarios and drawn parameters, and their exact laws from scipy alone."""

import numpy as np
from scipy import stats

FACTOR = "normal_cdf((normal_quantile({}) - sqrt(0.2) * z) / sqrt(0.8))"
CHANCES = {"a": 0.002, "b": 0.01, "c": 0.05}


def loans(chances, **keys):
    """A loan of each class pays 1 with its chance, in one step."""
    rows = [[name, "over", chance, 1] for name, chance in chances.items()]
    rows += [[name, "over", "rest", 0] for name in chances]
    model = {"kind": "table", "rows": rows, "terminal": ["over"]}
    asked = {"objective": "minimize", "side": "upper", "simulation": {"trajectories": 0}}
    return {"model": model, "gamma": 1, "horizon": 1, **asked, **keys}


def weighted(name, values, weights):
    pairs = zip(map(float, values), map(float, weights), strict=True)
    return {"scenarios": [{"weight": weight, name: value} for value, weight in pairs]}


def normal_scenarios(count=200):
    z = np.linspace(-7, 7, count)
    return weighted("z", z, stats.norm.pdf(z) / stats.norm.pdf(z).sum())


def crisis(**keys):
    return loans({"loan": "pd"}, copies=1000, **weighted("pd", [0.005, 0.055], [0.9, 0.1])) | keys


def vasicek(**keys):
    return loans({"loan": FACTOR.format(0.01)}, copies=100) | keys


def exposures(folder, **keys):
    rows = [f"{name},{exposure}" for name in CHANCES for exposure in range(1, 51)]
    (path := folder / "loans.csv").write_text("\n".join(["start,exposure", *rows]))
    chances = {name: FACTOR.format(chance) for name, chance in CHANCES.items()}
    return loans(chances, copies=str(path)) | keys


def trial(**keys):
    return loans({"patient": "p"}, copies=500) | keys


def life_years(**keys):
    rows = [["alive", "alive", "rest", 1], ["alive", "dead", "q", 1]]
    model = {"kind": "table", "rows": rows, "terminal": ["dead"]}
    scenarios = weighted("q", [0.05, 0.1, 0.2], [0.25, 0.5, 0.25])
    return loans({}, copies=100, **scenarios) | {"model": model, "horizon": 10} | keys


def sick_sicker(**keys):
    """Usual care in Alarid-Escudero and others, "An Introductory Tutorial on Cohort
    State-Transition Models in R"."""
    parameters = {
        "r_HD": "gamma(shape=20, rate=10000)",
        "r_HS1": "gamma(shape=30, rate=200)",
        "r_S1H": "gamma(shape=60, rate=120)",
        "r_S1S2": "gamma(shape=84, rate=800)",
        "hr_S1": "lognormal(meanlog=log(3), sdlog=0.01)",
        "hr_S2": "lognormal(meanlog=log(10), sdlog=0.02)",
        "c_H": "gamma(shape=100, scale=20)",
        "c_S1": "gamma(shape=177.8, scale=22.5)",
        "c_S2": "gamma(shape=225, scale=66.7)",
    }
    deaths = {"H": "r_HD", "S1": "r_HD * hr_S1", "S2": "r_HD * hr_S2"}
    costs = {"H": "c_H", "S1": "c_S1", "S2": "c_S2", "D": "0"}
    moves = [(state, "D", f"1 - exp(-{rate})") for state, rate in deaths.items()]
    moves += [(state, state, "rest") for state in deaths]
    for state, after in ("H", "S1"), ("S1", "H"), ("S1", "S2"):
        moves.append((state, after, f"exp(-{deaths[state]}) * (1 - exp(-r_{state}{after}))"))
    # Half of a year's cost is that of the state at its end, which is discounted once more.
    rows = [[a, b, chance, f"({costs[a]} + {costs[b]} / 1.03) / 2"] for a, b, chance in moves]
    model = {"kind": "table", "rows": rows, "terminal": ["D"]}
    asked = {"objective": "minimize", "side": "upper", "simulation": {"trajectories": 0}}
    run = {"start": "H", "discount_rate": "3%", "horizon": 75, "copies": 500}
    return {"model": model, "parameters": parameters, **run, **asked, **keys}
