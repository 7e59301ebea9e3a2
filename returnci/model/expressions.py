"""Arithmetic on parameters, as users type it. Python's `ast` parses it, and nothing is run.

A value is one number, or an array with one for each scenario. The message of each error here
follows the quoted text of the expression, which the caller gives with its place.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from returnci.core import limits
from returnci.core.errors import InputError, quote, suggestion
from returnci.model.families import FAMILIES, Arguments, canonical, form_of
from returnci.numerics.segments import Floats

NAME = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|{NAME.pattern}|\*\*|\S")
_SIGNS = {sign: sign for sign in ("+", "-", "*", "/", "**", "(", ")", ",", "=")} | {"^": "**"}
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{MULTIPLICATION SIGN}", "-*")
_OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"exp": np.exp, "log": np.log, "sqrt": np.sqrt},
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "normal_cdf": lambda value: scipy.special.ndtr(value),
    "normal_quantile": lambda level: scipy.special.ndtri(level),
}
_SHOWN = 8  # parameters in an error. Only looks rest on it.
_MALFORMED = "is not a whole expression. Write one such as 1 - exp(-2 * rate)."
_COMMA = "has a comma within a number. In an expression, write numbers as 0.5 or 1000."
# Text that parses as arithmetic, and may well mean something else.
_DOUBTFUL = {
    r"\d,0\d": _COMMA,
    r"(?i)^=.*(\^|\blog\b)": "is written for a spreadsheet, whose ^ and log differ. Remove the =.",
    r"\+-": "could have a margin of error. Write a distribution, or - alone to subtract.",
    r"\d *\* *10-\d": "could have a power of ten. Write one as 5e-3, or space the minus sign.",
    rf"^\( *({_NUMBER.pattern}|{NAME.pattern}) *\)$": (
        "could be a negative amount. Remove the brackets, and write a minus sign if it is one."
    ),
}


@dataclass(frozen=True, eq=False)
class Valuation:
    """The parameters: for each a number, or an array with one for each case.

    A case is a scenario, a draw, or both. With S scenarios, case k is draw k // S of number k % S.
    """

    named: Mapping[str, Any] = field(default_factory=dict)
    weights: Floats = field(default_factory=lambda: np.ones(1))  # of the cases
    draws: int = 0  # 0 if the weights are exact
    places: Sequence[str] = ()  # what to call each scenario, if there are any
    columns: tuple[str, ...] = ()  # the parameters that scenarios give
    sources: tuple[str, ...] = ()  # those, and the ones that are drawn
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # to derive each, in all
    notes: tuple[str, ...] = ()
    added: tuple[str, ...] = ()  # those that only --set or a sweep gives
    partial: bool = False  # whether only a part of the model is read, which need use none
    # How each is spelt where it is used. It grows as expressions are evaluated.
    used: dict[str, str] = field(default_factory=dict)
    tables: dict[Any, Any] | None = None  # those read so far, if several cases share them
    whole: "Valuation | None" = None  # that of which it is one case
    number: int = 0  # of that case

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def varies(self) -> bool:
        return self.count > 1 or self.draws > 0

    @cached_property
    def _loose(self) -> dict[str, str]:
        """The columns that `parameters` never spells. A model may write them in any letter case."""
        spelt, alike = set(self.behind(self.needs)), Counter(map(str.lower, self.named))
        return {n.lower(): n for n in self.columns if n not in spelt and alike[n.lower()] == 1}

    def meant(self, token: str) -> str | None:
        return token if token in self.named else self._loose.get(token.lower())

    def use(self, token: str) -> Any:
        if (name := self.meant(token)) is None:
            raise InputError(_unknown(token, self.named))
        if (other := self.used.setdefault(name, token)) != token:
            raise InputError(
                f"names {quote(token)}, and the model has {quote(other)} too. Spell them alike, or "
                "give the scenarios a column for each."
            )
        return np.asarray(self.named[name], float)[()]

    def case(self, index: int) -> "Valuation":
        named = {name: each[index] if np.ndim(each) else each for name, each in self.named.items()}
        return replace(
            self, named=named, weights=np.ones(1), draws=0, places=(), whole=self, number=index
        )

    def mentioned(self, *texts: Any) -> list[str]:
        if not self.named:
            return []
        tokens = (token for text in texts for token in _TOKEN.findall(str(text)))
        return list(filter(None, map(self.meant, tokens)))

    def is_drawn(self, text: Any) -> bool:
        """Whether other draws could give this cell a value that none of these does."""
        return self.draws > 0 and any(np.ndim(self.named[name]) for name in self.mentioned(text))

    def behind(self, names: Iterable[str]) -> list[str]:
        """These parameters, and those from which they are derived."""
        return list(dict.fromkeys(n for name in names for n in (name, *self.needs.get(name, ()))))

    def where(self, index: int, texts: Iterable[Any]) -> str:
        """Words such as " in draw 7, where p = 1.2", or none if the texts name no parameter."""
        if self.whole:
            return self.whole.where(self.number, texts)
        values, names = self.case(index).named, self.behind(self.mentioned(*texts))
        if not (shown := ", ".join(f"{name} = {values[name]:.8g}" for name in names[:_SHOWN])):
            return ""
        if not any(np.ndim(self.named[name]) for name in names):
            return f" where {shown}"
        draw, scenario = divmod(index, len(self.places) or 1)
        case = [f"draw {draw + 1}"] * (self.draws > 0) + list(self.places[scenario : scenario + 1])
        return f" in {' of '.join(case)}, where {shown}"


class Amount(NamedTuple):
    """`shift` plus `scale` times a draw from the family, or `shift` alone if there is none."""

    shift: Any
    scale: Any = 0.0
    family: str | None = None
    arguments: Arguments = ()  # in the order of `FAMILIES[family].arguments`


class Expression(NamedTuple):
    """Make one with `parse`."""

    tree: ast.expr
    names: tuple[str, ...]  # of the parameters in it
    random: tuple[ast.Call, ...]  # its distributions

    def value(self, values: Valuation, levels: Callable[[int], Any] | None = None) -> Any:
        """Its distribution number i, if it may have any, takes its quantile at `levels(i)`."""
        if self.random and levels is None:
            raise InputError(
                "has a distribution, which cannot stand here. Give it a name under `parameters`, "
                "and write that name."
            )
        return self.amount(values, levels).shift

    def amount(self, values: Valuation, levels: Callable[[int], Any] | None = None) -> Amount:
        """Without `levels` it is a reward, which holds at most one distribution."""
        if len(self.random) > 1 and levels is None:
            raise InputError("has several distributions, and a reward can hold only one.")

        def of(node: ast.expr) -> Amount:
            match node:
                case ast.Constant(number):
                    return Amount(np.asarray(number)[()])
                case ast.Name(name):
                    return Amount(values.use(name))
                case ast.BinOp(ast.Constant(1), ast.Sub(), ast.Call(ast.Name("exp"), [power])):
                    # A small rate would lose its digits.
                    return _applied(lambda x: 0 - np.expm1(x), of(power))
                case ast.UnaryOp(op, operand):
                    return _applied(_OPERATORS[type(op)], of(operand))
                case ast.BinOp(left, op, right):
                    return _applied(_OPERATORS[type(op)], of(left), of(right))
            assert isinstance(node, ast.Call)
            if (name := _called(node)) in FUNCTIONS:
                return _applied(FUNCTIONS[name], *map(of, node.args))
            given = {str(each.arg): of(each.value).shift for each in node.keywords}
            arguments, valid = canonical(name, tuple(given), tuple(given.values()))
            if not valid.all():
                where = values.where(int(valid.argmin()), self.names)
                raise InputError(f"is no distribution{where}: {name} needs {FAMILIES[name].needs}.")
            if levels is None:
                return Amount(0.0, 1.0, name, arguments)
            return Amount(FAMILIES[name].quantile(levels(self.random.index(node)), *arguments))

        with np.errstate(all="ignore"):
            found = of(self.tree)
        if not (finite := np.isfinite(found.shift) & np.isfinite(found.scale)).all():
            where = values.where(int(finite.argmin()), self.names)
            raise InputError(f"has no finite value{where}.")
        return found


def _applied(function: Callable[..., Any], *given: Amount) -> Amount:
    """At most one of the amounts is random."""
    shift = function(*(each.shift for each in given))
    if (random := next((each for each in given if each.family), None)) is None:
        return Amount(shift)
    if function in (np.add, np.subtract, np.negative, np.positive):
        scales = [each.scale for each in given]
    elif function is np.multiply or (function is np.divide and random is given[0]):
        scales = [each.scale if each.family else each.shift for each in given]
    else:
        raise InputError(
            "does more to its distribution than scale and shift it. Write a reward such as "
            "100 - 2 * gamma(shape=2, scale=5)."
        )
    return random._replace(shift=shift, scale=function(*scales))


def _unknown(name: str, known: Iterable[str]) -> str:
    spelt = {each.lower(): each for each in known}
    near = get_close_matches(name.lower(), spelt, n=1)
    hint = f"Did you mean {quote(spelt[near[0]])}?" if near else "Add it to `parameters`."
    return f"names {quote(name)}, which is not a parameter. {hint}"


def _called(call: ast.Call) -> str:
    assert isinstance(call.func, ast.Name)
    return call.func.id


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Python sees only signs, numbers and stand-ins for names, so `lambda` is a name like any."""
    if len(text) > limits.EXPRESSION:
        raise InputError(
            f"is longer than {limits.EXPRESSION:,} characters. Name its parts under `parameters`."
        )
    text = text.translate(_TYPESET)
    for pattern, problem in _DOUBTFUL.items():
        if re.search(pattern, text):
            raise InputError(problem)
    if text.count("(") > text.count(")"):
        raise InputError("leaves a bracket open. If a comma cut it short, put it in quotes.")
    tokens = _TOKEN.findall(text.removeprefix("="))
    try:
        tree = ast.parse(" ".join(map(_for_python, tokens, range(len(tokens)))), mode="eval").body
    except (SyntaxError, RecursionError):
        raise InputError(_MALFORMED) from None
    names: list[str] = []
    random: list[ast.Call] = []

    def check(node: ast.expr, depth: int) -> None:
        """Refuse all but arithmetic, and put the names back."""
        if depth > limits.NESTING:
            raise InputError(
                f"is more than {limits.NESTING} operations deep. Name its parts under `parameters`."
            )
        parts: list[ast.expr] = []
        match node:
            case ast.Name(name):
                node.id = tokens[int(name[1:])]
                names.append(node.id)
            case ast.UnaryOp(_, operand):
                parts = [operand]
            case ast.BinOp(left, _, right):
                parts = [left, right]
            case ast.Call(ast.Name() as name, parts, named) if all(each.arg for each in named):
                name.id = tokens[int(name.id[1:])].lower()
                given = [(tokens[int(str(each.arg)[1:])].lower(), each.value) for each in named]
                _arrange(node, given, text)
                parts = [*node.args, *(each.value for each in node.keywords)]
                random.extend([node] if name.id in FAMILIES else [])
            case ast.Tuple() if re.search(r"\d,\d", text):
                raise InputError(_COMMA)
            case _ if not isinstance(node, ast.Constant):
                raise InputError(_MALFORMED)
        for part in parts:
            check(part, depth + 1)

    check(tree, 0)
    return Expression(tree, tuple(dict.fromkeys(names)), tuple(random))


def _for_python(token: str, index: int) -> str:
    if NAME.fullmatch(token):
        return f"_{index}"
    if _NUMBER.fullmatch(token):
        number = float(token.removesuffix("%")) / (100 if token.endswith("%") else 1)
        if np.isinf(number):
            raise InputError("has a number that is too large.")
        return repr(number)
    if token not in _SIGNS:
        raise InputError(f"has {quote(token)}. An expression takes + - * / ^ and round brackets.")
    return _SIGNS[token]


def _arrange(call: ast.Call, named: list[tuple[str, ast.expr]], text: str) -> None:
    """Check a call. A distribution's arguments all become named, in the order of their form."""
    name, count = _called(call), len(call.args)
    if name in FAMILIES:
        form = form_of(name, count, [key for key, _ in named])
        given = dict(zip(form, call.args, strict=False)) | dict(named)
        call.args, call.keywords = [], [ast.keyword(key, given[key]) for key in form]
    elif name not in FUNCTIONS:
        hint = "Did you mean 'log'?" if name == "ln" else suggestion(name, [*FUNCTIONS, *FAMILIES])
        raise InputError(f"calls {quote(name)}, which is no function. {hint}")
    elif name in ("min", "max"):
        if named or count < 2:
            raise InputError(f"gives {name} the wrong arguments. Write {name}(x, y).")
        if count > 2 and re.search(r"(?<![\w.])\d+,(\d{3}\.|\d+(?![\d.]))", text):
            raise InputError("may have a comma within a number. Put a space after each comma.")
    elif named or count != 1:
        raise InputError(f"gives {name} the wrong arguments. Write {name}(x).")
