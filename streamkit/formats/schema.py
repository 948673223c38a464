"""What a tool's JSON Schema says about the type of each value."""

from collections.abc import Iterable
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
_MAX_DEPTH = 64
_INDIRECT = frozenset(["$ref", *_UNIONS])


class Schema:
    """A schema with its references and unions resolved. A part that makes no sense admits all."""

    __slots__ = ("_nodes", "_root")

    def __init__(self, root: Any, nodes: list[Any] | None = None) -> None:
        self._root = root
        self._nodes = [root] if nodes is None else nodes

    @property
    def types(self) -> frozenset[str]:
        """The JSON types that a value may have."""
        return self._any_of(self._nodes, {}, 0) or ANY

    @property
    def keys(self) -> set[str]:
        """The names of the declared properties."""
        return set().union(*map(_properties, self._branches()))

    def member(self, key: str) -> "Schema":
        """The schema of a property."""
        nodes = [_properties(b).get(key, b.get("additionalProperties")) for b in self._branches()]
        return Schema(self._root, nodes)

    def item(self) -> "Schema":
        """The schema of an array's items."""
        return Schema(self._root, [branch.get("items") for branch in self._branches()])

    def _any_of(
        self, nodes: list[Any], known: dict[int, frozenset[str]], depth: int
    ) -> frozenset[str]:
        types: frozenset[str] = frozenset()
        for node in nodes:
            if isinstance(node, dict):
                types |= self._admitted(node, known, depth)
        return types

    def _admitted(self, node: Any, known: dict[int, frozenset[str]], depth: int) -> frozenset[str]:
        types = _types(node)
        if _INDIRECT.isdisjoint(node) or depth > _MAX_DEPTH:
            return types
        if id(node) not in known:
            known[id(node)] = ANY  # for a reference back to this node
            required = [self._resolve(node.get("$ref")), *_as_list(node.get("allOf"))]
            for options in *([part] for part in required), node.get("anyOf"), node.get("oneOf"):
                types &= self._any_of(_as_list(options), known, depth + 1) or ANY
            known[id(node)] = types
        return known[id(node)]

    def _branches(self) -> Iterable[dict[str, Any]]:
        nodes, branches = list(self._nodes), {}
        for node in nodes:  # grows as it goes
            if isinstance(node, dict) and id(node) not in branches:
                branches[id(node)] = node
                if not _INDIRECT.isdisjoint(node):
                    nodes.append(self._resolve(node.get("$ref")))
                    for union in _UNIONS:
                        nodes += _as_list(node.get(union))
        return branches.values()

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


def _types(node: dict[str, Any]) -> frozenset[str]:
    if "type" in node:
        names = (str(name).lower() for name in _as_list(node["type"]))
        types = {_TYPE_NAMED[name] for name in names if name in _TYPE_NAMED}
    elif "enum" in node or "const" in node:
        values = _as_list(node["enum"]) if "enum" in node else [node["const"]]
        types = {_TYPE_OF.get(type(value), "string") for value in values}
    else:
        types = {name for key, name in _IMPLIED_BY.items() if key in node}
    if "number" in types:
        types.add("integer")
    if types and node.get("nullable"):
        types.add("null")
    return frozenset(types) or ANY
