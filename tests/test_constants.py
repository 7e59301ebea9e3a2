"""Every numeric constant says what rests on it, in a comment on its line or above its group."""

import ast
import tokenize
from io import StringIO
from pathlib import Path

import returnci

PACKAGE = Path(returnci.__file__).parent


def numeric(node):
    """Whether an expression is made of numbers, as opposed to text, types or other objects."""
    match node:
        case ast.Constant(value):
            return type(value) in (int, float)
        case ast.Tuple(parts) | ast.List(parts):
            return any(map(numeric, parts))
        case ast.BinOp(left, _, right):
            return numeric(left) or numeric(right)
        case ast.UnaryOp(_, operand):
            return numeric(operand)
        case ast.Call(function, arguments) if ast.unparse(function).startswith(("math.", "np.")):
            return any(map(numeric, arguments))
    return False


def unexplained(source):
    """The lines of such constants. A group is a run of assignments with no blank line in it."""
    tokens = tokenize.generate_tokens(StringIO(source).readline)
    comments = {token.start[0] for token in tokens if token.type == tokenize.COMMENT}
    lines, found, end, headed = source.splitlines(), [], None, False
    for node in ast.parse(source).body:
        if not isinstance(node, ast.Assign | ast.AnnAssign):
            continue
        above = node.lineno - 1
        headed = (headed and above == end) or (above > 0 and lines[above - 1].startswith("#"))
        end = node.end_lineno
        if numeric(node.value) and not headed and comments.isdisjoint(range(node.lineno, end + 1)):
            found.append(node.lineno)
    return found


def test_a_comment_covers_its_line_or_its_group_and_no_more():
    source = "A = 1  # why\nB = 2 * A\n# why\nC = 3\nD = 4\n\nE, F = -5, math.exp(6)\nG = '7'\n"
    assert unexplained(source) == [2, 7]


def test_every_numeric_constant_has_a_comment():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.name != "limits.py"  # Its docstring covers all of them.
        for line in unexplained(path.read_text(encoding="utf-8"))
    ]
    assert found == []
