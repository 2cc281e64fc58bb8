"""A contract for import-linter: no package uses another's underscore modules, names or attributes."""

import ast
import importlib.util
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from importlinter import Contract, ContractCheck, output


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__") and name != "_runtime"


def attributes_defined(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                yield from (
                    getattr(part, "id", getattr(part, "name", "")) for target in targets for part in ast.walk(target)
                )
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def breaches(root: Path) -> Iterator[str]:
    """Where a module reaches into another package. An attribute belongs to the packages that define one of its name."""
    trees = {path.relative_to(root.parent): ast.parse(path.read_bytes()) for path in sorted(root.rglob("*.py"))}
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in attributes_defined(tree):
            owners[name].add(path.parts[1])
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(path.parts[:-1]))
                for parts in ([*home.split("."), alias.name] for alias in node.names):
                    if parts[0] == root.name and parts[1] != path.parts[1] and any(map(is_private, parts)):
                        yield f"{path.as_posix()}:{node.lineno} imports {'.'.join(parts)}"
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if path.parts[1] in (owners[node.attr] or path.parts):
                    continue
                yield f"{path.as_posix()}:{node.lineno} uses .{node.attr} of {', '.join(sorted(owners[node.attr]))}"


class Privacy(Contract):
    def check(self, graph: object, verbose: bool) -> ContractCheck:
        found = list(breaches(Path(self.session_options["root_packages"][0]).absolute()))
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["found"]:
            output.print_error(line, bold=False)
