"""What a tool's JSON Schema says about the type of each value."""

from collections.abc import Iterator
from typing import Any

STRING = frozenset(["string"])
NOT_STRING = frozenset(["object", "array", "number", "integer", "boolean", "null"])
ANY = STRING | NOT_STRING

_TYPE_OF = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}
# JSON Schema's names, and the Python ones that people write for them.
_TYPE_NAMED = {name: name for name in ANY} | {
    cls.__name__.lower(): name for cls, name in _TYPE_OF.items()
}
_IMPLIED_BY = {"properties": "object", "items": "array"}
_UNIONS = ("anyOf", "oneOf", "allOf")
_INDIRECT = frozenset(["$ref", *_UNIONS])


class Schema:
    """A schema with its references and unions resolved. A part that makes no sense admits all."""

    __slots__ = ("_branches", "_root")

    def __init__(self, root: Any, nodes: list[Any] | None = None) -> None:
        self._root = root
        self._branches = list(self._flatten([root] if nodes is None else nodes))

    @property
    def types(self) -> frozenset[str]:
        """The JSON types that a value may have."""
        return frozenset(name for branch in self._branches for name in _types(branch)) or ANY

    @property
    def keys(self) -> set[str]:
        """The names of the declared properties."""
        return {key for branch in self._branches for key in _properties(branch)}

    def member(self, key: str) -> "Schema":
        """The schema of a property."""
        nodes = [_properties(b).get(key, b.get("additionalProperties")) for b in self._branches]
        return Schema(self._root, nodes)

    def item(self) -> "Schema":
        """The schema of an array's items."""
        return Schema(self._root, [branch.get("items") for branch in self._branches])

    def _flatten(self, nodes: list[Any]) -> Iterator[dict[str, Any]]:
        seen = set()
        for node in nodes:  # grows as it goes
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                yield node
                if not _INDIRECT.isdisjoint(node):
                    nodes.append(self._resolve(node.get("$ref")))
                    for union in _UNIONS:
                        nodes += _as_list(node.get(union))

    def _resolve(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        node = self._root
        for step in reference.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, dict) else None
        return node


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _properties(node: dict[str, Any]) -> dict[str, Any]:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _types(node: dict[str, Any]) -> list[str]:
    if "type" in node:
        stated = (str(name).lower() for name in _as_list(node["type"]))
        names = [_TYPE_NAMED[name] for name in stated if name in _TYPE_NAMED]
    elif "enum" in node or "const" in node:
        values = _as_list(node["enum"]) if "enum" in node else [node["const"]]
        names = [_TYPE_OF.get(type(value), "string") for value in values]
    else:
        names = [name for key, name in _IMPLIED_BY.items() if key in node]
    return [*names, "null"] if names and node.get("nullable") else names
