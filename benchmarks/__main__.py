"""Run the suites named as arguments, or all of them, and print Markdown."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    agents,
    backward,
    claims,
    commands,
    continuous,
    continuous_time,
    data,
    families,
    fitting,
    gates,
    hard_laws,
    long_log,
    noisy,
    off_policy,
    optimize,
    policies,
    portfolios,
    scale,
    scenarios,
    sharp,
    simulate,
    solve,
    storm,
    widths,
)

# A suite takes no arguments and returns Markdown.
SUITES = {
    "solve": solve.run,
    "backward": backward.run,
    "simulate": simulate.run,
    "scale": scale.run,
    "widths": widths.run,
    "sharp": sharp.run,
    "hard_laws": hard_laws.run,
    "families": families.run,
    "storm": storm.run,
    "continuous": continuous.run,
    "continuous_time": continuous_time.run,
    "fitting": fitting.run,
    "data": data.run,
    "long_log": long_log.run,
    "noisy": noisy.run,
    "off_policy": off_policy.run,
    "portfolios": portfolios.run,
    "claims": claims.run,
    "scenarios": scenarios.run,
    "policies": policies.run,
    "gates": gates.run,
    "agents": agents.run,
    "optimize": optimize.run,
    "commands": commands.run,
    "storm_commands": commands.against_storm,
}
PACKAGES = ("returnci", "numpy", "scipy", "quantecon", "numba", "mdpsolver")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in SUITES]:
        sys.exit(f"unknown suite {unknown[0]!r}. Use {', '.join(SUITES)}.")
    print(f"{processor()}, {os.cpu_count()} logical cores, {platform.system()}.")
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    print(f"Python {platform.python_version()}, {versions}.")
    for name in names or SUITES:
        print(f"\n## {name}\n", flush=True)
        print(SUITES[name](), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
