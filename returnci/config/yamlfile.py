"""YAML in which every scalar stays the text that was typed.

PyYAML would read `no` as False, `010` as 8 and `1e-3` as text, and let a repeated key win. Here
the schema decides what each scalar means.
"""

from typing import Any, ClassVar

import yaml

from returnci.errors import InputError, Key, quote

_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    problem = f"the key {quote(key.value)} is given twice. Keep one"
                    raise _Repeated(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


class _Repeated(yaml.MarkedYAMLError):
    pass


def parse(text: str, source: str) -> tuple[Any, yaml.Node | None]:
    """The data, and the tree that knows its lines. `source` names the text in errors."""
    try:
        loader = _Loader(text)
        tree = loader.get_single_node()
        return (None if tree is None else loader.construct_document(tree)), tree
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "" if isinstance(error, _Repeated) else " Check the indents, brackets and quotes."
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{source}{line}: {problem}.{remedy}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(f"{source}: not readable as YAML ({problem}). Use plain text.") from None


def line_of(tree: yaml.Node, key: Key) -> int | None:
    """The line of the key, or of the nearest section that holds it."""
    line, node = None, tree
    for part in key:
        if isinstance(node, yaml.MappingNode):
            entries = {k.value: (k, v) for k, v in node.value if isinstance(k, yaml.ScalarNode)}
        elif isinstance(node, yaml.SequenceNode):
            entries = {str(index): (item, item) for index, item in enumerate(node.value)}
        else:
            break
        if str(part) not in entries:
            break
        marker, node = entries[str(part)]
        line = marker.start_mark.line + 1
    return line
