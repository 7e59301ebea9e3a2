"""The PRISM language, rewritten so that Storm reads it as the PRISM manual defines it.

Storm binds `!` tighter than `=`, groups `=>` from the left, gives mod(-4, 2) = 2 and
pow(-3, 2) = -9, takes 7/2 for an integer, lacks `<=>` and `func`, and reserves more words. Each
line keeps its number.
"""

import re
from collections.abc import Callable
from functools import reduce

from returnci.core import limits

ALIAS = "returnci_name_"  # goes before a name that only Storm reserves
_RESERVED = re.compile(r'("[^"\n]*")|\b(ma|ctmdp|smg|player|endplayer|floor|ceil)\b(?!\s*\()')
_OLD_TYPES = {"probabilistic": "dtmc", "nondeterministic": "mdp", "stochastic": "ctmc"}
_TYPE = re.compile(
    r'"[^"\n]*"|\A\s*(ma|ctmdp|smg|csg|tptg|lts)\b'
    rf"|\b(dtmc|mdp|ctmc|pta|pomdp|popta|{'|'.join(_OLD_TYPES)})\b"
)
# What stands between two expressions. `?` and `:` bind least, and Storm groups them rightly.
_SEPARATOR = re.compile(
    r"""\s*(?:\b(?:const|formula|label)\b[^=;]*=?|\brewards\b(?:\s*"[^"\n]*")?"""
    r"|\b(?:init|endinit|endmodule|endrewards)\b|'\s*=|->|\.\.|[][;:?,])"
)
_TOKEN = re.compile(
    _SEPARATOR.pattern + r'|\s*(?:"[^"\n]*"|(?:\d*\.)?\d+(?:[eE][-+]?\d+)?|\w+|<=>|=>|[<>!]=|\S)'
)
_OPERATORS = {"+", "-", "*", "/", "^", "%", "<", "<=", ">", ">=", "=", "!="}
# From the one that binds least. Storm's parser of `until` needs the brackets around `|` too.
_CONNECTIVES: dict[str, Callable[[list[str]], str]] = {
    "=>": lambda parts: "|".join([*(f"!({part})" for part in parts[:-1]), f"({parts[-1]})"]),
    "<=>": lambda parts: reduce(lambda left, right: f"(!({left})=!({right}))", parts),
    "|": lambda parts: "|".join(f"({part})" for part in parts),
    "&": "&".join,
}


def model_type(text: str) -> tuple[str, str]:
    """The type, which may be declared anywhere, and the rest of the model without comments."""
    text = re.sub(r'("[^"\n]*")|//.*', r"\1", text)
    for found in _TYPE.finditer(text):
        if group := found.lastindex:
            rest = text[: found.start(group)] + text[found.end(group) :]
            return _OLD_TYPES.get(found[group], found[group]), rest
    return "mdp", text


def pays_in_states(text: str) -> bool:
    """Whether some reward may be for a state, and not for a command.

    >>> pays_in_states('rewards "a" [] true : 1; x=1 : 2; endrewards')
    True
    """
    blocks = re.findall(r'(?s)\brewards\b\s*(?:"[^"\n]*")?(.*?)\bendrewards\b', text)
    return any(item.strip()[:1] not in "[" for block in blocks for item in block.split(";"))


def aliased(text: str) -> str:
    return _RESERVED.sub(lambda found: found[1] or ALIAS + found[2], text)


def for_storm(text: str) -> str:
    """What is malformed stays so, for Storm to report.

    >>> for_storm("!s=2&a=>b")
    '!(!(s=2)&a)|(b)'
    """
    text = re.sub(r"\bfunc\s*\(\s*(\w+)\s*,", r"\1(", text)
    booleans = re.findall(r"(\w+)\s*:\s*bool\b", aliased(text))
    levels: list[list[str]] = [[]]  # the tokens inside each open bracket; a closed one is a token
    for token in _TOKEN.findall(aliased(text)):
        if token.strip() == "(":
            called = levels[-1] and re.fullmatch(r"\s*\w+", levels[-1][-1])
            name = levels[-1].pop() if called and not _SEPARATOR.fullmatch(called[0]) else ""
            levels.append([name + token])
        elif token.strip() == ")" and len(levels) > 1:
            opening, *inside = levels.pop()
            arguments = [*map(_sequence, _split(inside, ","))]
            levels[-1].append(_whole(_call(opening, arguments, token), booleans))
        else:
            levels[-1].append(token)
    return _sequence(levels[0]) + "".join(token for level in levels[1:] for token in level)


def _whole(bracket: str, booleans: list[str]) -> str:
    """Storm would cut the fraction off pow(2, -1) in an update. This puts it out of any range."""
    found = re.fullmatch(r"(?s)(\s*\(\s*(\w+)\s*'\s*=)(.*\bpow\s*\(.*)\)", bracket)
    if not found or found[2] in booleans:
        return bracket
    value = f"({' '.join(found[3].split())})"
    return f"{found[1]}{value}=floor{value}?({found[3]}):-2147483647)"


def _split(tokens: list[str], mark: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    space = ""  # that before a mark, which may end a line, goes to the next token
    for token in tokens:
        if token.strip() == mark:
            parts.append([])
            space = token.removesuffix(mark)
        else:
            parts[-1].append(space + token)
            space = ""
    return parts


def _sequence(tokens: list[str]) -> str:
    text, begin = [], 0
    for at, token in enumerate(tokens):
        if _SEPARATOR.fullmatch(token):
            text += [_logic(tokens[begin:at]), token]
            begin = at + 1
    return "".join(text) + _logic(tokens[begin:])


def _logic(tokens: list[str]) -> str:
    for mark, joined in _CONNECTIVES.items():
        if len(parts := _split(tokens, mark)) > 1:
            return joined([*map(_logic, parts)])
    if tokens and tokens[0].strip() == "!":
        return f"{tokens[0]}({_logic(tokens[1:])})"
    return _arithmetic(tokens)


def _arithmetic(tokens: list[str]) -> str:
    """A sign binds tightest, and then `^`, from the left. `%` is Storm's own word for mod."""
    done: list[str] = []
    for token in tokens:
        done.append(token)
        if token.strip() in _OPERATORS:
            continue
        while _before(done, 1) == "-" and _before(done, 2) in ("", *_OPERATORS):
            done[-2:] = [done[-2] + done[-1]]
        if done[2:] and (name := {"^": "pow(", "%": "mod("}.get(_before(done, 1))):
            done[-3:] = [_call(" " + name, [done[-3], done[-1]], done[-2][:-1] + ")")]
    return "".join("*1.0" + token if token.strip() == "/" else token for token in done)


def _before(tokens: list[str], places: int) -> str:
    return tokens[-1 - places].strip() if len(tokens) > places else ""


def _call(opening: str, arguments: list[str], closing: str) -> str:
    written = opening + ",".join(arguments) + closing
    name = opening[:-1].strip()
    if name not in ("mod", "pow") or len(arguments) != 2:
        return written
    if len(written) > limits.YAML_BYTES:  # Each level repeats its arguments.
        raise RecursionError
    a, b = (f"({' '.join(argument.split())})" for argument in arguments)
    if name == "mod":  # Storm's is from 1 to b if a is negative. For b below 1 there is none.
        meant = f"mod(mod({a},{b}),max({b},0))"
    elif re.fullmatch(r"\([\d.]+\)", a):
        return written
    else:  # The product has the type of the power. Storm gets the sign of a real power right.
        meant = f"(pow(max({a},-{a}),{b})*floor(pow({a}<0?-1.0:1.0,{b})))"
    return "\n" * written.count("\n") + " " + meant
