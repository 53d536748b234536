"""Fails if modules of one folder import each other in a circle. Cargo does the same for crates.

A folder counts as one module among its siblings. A module may use what its parent defines. Tests are left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^ *(?:pub(?:\([^)]*\))? )?use ([^;]*);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def paths_in(tree: str) -> Iterator[str]:
    """The paths of a `use` tree: `a::{b, c::d}` gives `a::b` and `a::c::d`."""
    prefixes = [""]
    for name, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        name = name.strip().split(" as ")[0]
        if mark == "{":
            prefixes.append(prefixes[-1] + name)
            continue
        if name:
            yield (prefixes[-1] + name).removesuffix("::self")
        if mark == "}":
            prefixes.pop()


def absolute(path: str, module: Module) -> Module | None:
    """The path from the crate's root, or None if it leads into another crate."""
    first, *rest = path.split("::")
    if first == "crate":
        return tuple(rest)
    if first == "self":
        return (*module, *rest)
    if first == "super":
        return absolute("::".join(rest if rest[:1] == ["super"] else ["self", *rest]), module[:-1])
    return None


def imports_of(source: Path) -> dict[Module, list[Module]]:
    imports = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if "tests" in parts or parts == ("main",):
            continue
        module = parts[:-1] if parts[-1] in ("lib", "mod") else parts
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        paths = [path for tree in USE.findall(code) for path in paths_in(tree)]
        paths += INLINE_PATH.findall(USE.sub("", code))
        imports[module] = [found for path in paths if (found := absolute(path, module))]
    return imports


def circles(source: Path) -> Iterator[str]:
    imports = imports_of(source)
    # What a module imports, others can import from it.
    passed_on = {(*module, path[-1]): path for module, paths in imports.items() for path in paths}
    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module, paths in imports.items():
        for path in paths:
            while passed_on.get(path, path) != path:
                path = passed_on[path]
            for depth, (ours, theirs) in enumerate(zip(module, path, strict=False)):
                if ours != theirs:
                    graphs[module[:depth]][ours].add(theirs)
                    break
    for folder, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{source.joinpath(*folder)}: {' imports '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    crates = Path(__file__).parent.parent / "crates"
    found = [circle for source in sorted(crates.glob("*/src")) for circle in circles(source)]
    sys.exit("\n".join(found) or None)
