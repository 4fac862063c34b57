#!/usr/bin/env python3
"""Fails if modules of one crate import each other in a circle.

Modules are compared with their siblings, at every depth. A module and its own children may use each other,
since they are one unit. A name that comes through a re-export counts for the module that defines it.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

COMMENT_OR_STRING = re.compile(r'//[^\n]*|r(#*)".*?"\1|\'(?:\\.|[^\'\\])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")
DEFINITION = "(?:struct|enum|trait|type|const|fn)"
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def read_modules(source: Path) -> dict[Module, str]:
    """The code of each module, without its tests, comments and strings."""
    modules = {}
    for file in source.rglob("*.rs"):
        module = tuple(part for part in file.relative_to(source).with_suffix("").parts if part != "mod")
        if not any(part.endswith(("tests", "testing")) for part in module):
            code = COMMENT_OR_STRING.sub("", file.read_text()).split("\nmod tests {")[0]
            modules[() if module in [("lib",), ("main",)] else module] = code
    return modules


def expand(tree: str) -> list[str]:
    """Turns `a::{b, c::{d, e}}` into its paths."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + paths + tree[group.end() :]
    return tree.split(",")


def absolute(module: Module, path: str) -> Module:
    first, *rest = path.removesuffix("::self").split("::")
    if first == "crate":
        return tuple(rest)
    if first == "super":
        return absolute(module[:-1], "::".join(rest)) if rest else module[:-1]
    return (*module, *rest) if first == "self" else (*module, first, *rest)


def paths_in(module: Module, code: str, *, only_public: bool = False) -> Iterator[Module]:
    for use in USE.finditer(code):
        if use[1] or not only_public:
            yield from (absolute(module, path) for path in expand(use[2]))
    if not only_public:
        yield from (absolute(module, path) for path in INLINE_PATH.findall(USE.sub("", code)))


def definer(modules: dict[Module, str], path: Module) -> Module:
    """The module that defines the item at `path`."""
    depth = max(depth for depth in range(len(path) + 1) if path[:depth] in modules)
    module = path[:depth]
    if depth == len(path):
        return module
    name = path[depth]
    for export in paths_in(module, modules[module], only_public=True):
        is_in_glob = export[-1] == "*" and re.search(rf"{DEFINITION} {name}\b", modules.get(export[:-1], ""))
        if (export[-1] == name or is_in_glob) and export[:-1] != module and export[:-1] in modules:
            return definer(modules, (*export[:-1], name))
    return module


def find_cycle(source: Path) -> list[Module] | None:
    modules = read_modules(source)
    imports: dict[Module, set[Module]] = defaultdict(set)
    for module, code in modules.items():
        for path in paths_in(module, code):
            other = definer(modules, path)
            for depth, (ours, theirs) in enumerate(zip(module, other, strict=False), start=1):
                if ours != theirs:
                    imports[module[:depth]].add(other[:depth])
                    break
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


def main() -> int:
    status = 0
    for source in map(Path, sys.argv[1:]):
        if cycle := find_cycle(source):
            names = " -> ".join("::".join(module) for module in cycle)
            print(f"{source}: {names}; move what they share into a module below them", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
