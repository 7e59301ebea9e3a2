"""Remove each payment in turn from a copy of the package, and see its test fail."""

import argparse
import gc
import os
import shutil
import signal
import sys
import tempfile
from importlib import import_module
from importlib.util import cache_from_source
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.mutants import ROOT, payments

# Imported once and inherited by every fork. Only speed rests on this list.
SHARED = [
    *("scipy.stats", "scipy.signal", "scipy.sparse.csgraph", "matplotlib.figure"),
    *("hypothesis", "pydantic.main", "rich.console", "typer.testing", "yaml"),
]
COPIED = ["returnci", "tests", "configs"]
OPTIONS = ["-x", "--tb=native", "-p", "no:cacheprovider", "-p", "no:unraisableexception"]
SECONDS_A_TEST = 60
PASSED, FAILED, BROKEN = 0, 10, 11


class Verdict:
    """A pytest plugin that tells a failed assertion from code that does not run."""

    failed = False

    def pytest_runtest_makereport(self, call):
        if call.when == "call" and call.excinfo:
            self.failed |= call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))


def _child(copy, tests, mutated):
    signal.alarm(SECONDS_A_TEST * len(tests))
    os.chdir(copy)
    sys.path.insert(0, str(copy))
    sys.dont_write_bytecode = mutated
    with (copy / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    verdict = Verdict()
    code = pytest.main([*OPTIONS, *tests], plugins=[verdict])
    if not Path(import_module("returnci").__file__).is_relative_to(copy):
        sys.exit(BROKEN)
    if code == pytest.ExitCode.OK:
        sys.exit(PASSED)
    sys.exit(FAILED if verdict.failed else BROKEN)


def run(copy, tests, mutated):
    process = get_context("fork").Process(target=_child, args=(copy, tests, mutated))
    process.start()
    process.join()
    return process.exitcode


def outcome(copy, payment):
    source = copy / payment.sources()[0]
    original = source.read_text("utf-8")
    source.write_text(original.replace(payment.before, payment.after), "utf-8")
    Path(cache_from_source(source)).unlink(missing_ok=True)
    code = run(copy, payment.tests(), mutated=True)
    source.write_text(original, "utf-8")
    if code not in (PASSED, FAILED):
        print((copy / "log").read_text("utf-8"), flush=True)
    return {PASSED: "SURVIVED", FAILED: "caught"}.get(code, "BROKEN")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutants", description=__doc__)
    parser.add_argument("only", nargs="*", help="try only the payments whose names contain this")
    only = parser.parse_args().only or [""]
    chosen = [each for each in payments() if any(part in each.name for part in only)]
    for payment in chosen:
        if payment.fault():
            print(f"NO MATCH  {payment.name}: {payment.fault()}", flush=True)
    usable = [payment for payment in chosen if not payment.fault()]
    if not usable:
        sys.exit("There is no payment to try.")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for module in SHARED:
        import_module(module)
    gc.freeze()  # Or pytest's collections walk, and so copy, all that a fork inherits.
    caught = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder).resolve()
        for name in COPIED:
            shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if run(copy, sorted({each.tests()[0] for each in usable}), mutated=False) != PASSED:
            print((copy / "log").read_text("utf-8"))
            sys.exit("The tests must pass before any payment is removed.")
        for payment in usable:
            result = outcome(copy, payment)
            caught += result == "caught"
            print(f"{result:9} {payment.name}  ({payment.test})", flush=True)
    print(f"{caught} of {len(chosen)} caught.")
    sys.exit(0 if caught == len(chosen) else 1)


if __name__ == "__main__":
    main()
