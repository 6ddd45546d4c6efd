"""The source files and libraries that some modules run, found by parsing their imports."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from metbench.harness.execution.inputs import is_library_file

_FILE_NAME = re.compile(r"[^\s{}*]{1,200}\.[A-Za-z]\w{0,11}")


class UnreadableSourceError(Exception):
    """The source of a module cannot be found or parsed."""


@dataclass
class Sources:
    """The files and libraries reachable from the modules that were added."""

    method_packages: set[str]
    """Packages that count by their source even if installed. Other ones count by their version."""
    files: dict[str, Path] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=lambda: {"numpy", "pandas", "scipy"})
    user_libraries: set[str] = field(default_factory=set)
    """The libraries that code outside metbench imports."""
    named_files: set[str] = field(default_factory=set)
    """The string literals of that code that look like paths, as given and beside their module."""
    _visited: set[str] = field(default_factory=set)

    def add_module(self, name: str) -> None:
        """Add a loaded module and everything that it imports."""
        if name.partition(".")[0] in sys.stdlib_module_names:
            return
        module = sys.modules.get(name)
        file = Path(getattr(module, "__file__", None) or "")
        if not file.is_file():
            raise UnreadableSourceError(name)
        self._visit(name, file, getattr(module, "__package__", None) or "", None)

    def add_script(self, file: Path) -> None:
        """Add a Python program, which also imports from its own directory."""
        self._visit(str(file), file, "", str(file.parent))

    def get_versions(self) -> dict[str, list[str]]:
        """Return the versions of the distributions that provide each library."""
        return {library: _get_versions(library) for library in sorted(self.libraries)}

    def _visit(self, name: str, file: Path, package: str, script_directory: str | None) -> None:
        top_level = name.partition(".")[0]
        if is_library_file(str(file)) and top_level not in self.method_packages:
            self.libraries.add(top_level)
            return
        if name in self._visited:
            return
        self._visited.add(name)
        self.files[name] = file
        # A package's __init__ runs too, but what it imports for others is not a dependency.
        for parent in _list_parents(name):
            if (spec := find_module(parent, script_directory)) and spec.has_location:
                self.files[parent] = Path(spec.origin or "")
        if file.suffix != ".py":
            return
        source = file.read_bytes()
        imports, literals = _parse(source, package)
        if top_level != "metbench":
            self.user_libraries.update(imported.partition(".")[0] for imported in imports)
            self.named_files.update(literals, (str(file.parent / text) for text in literals))
        for imported in imports:
            if (root := imported.partition(".")[0]) in sys.stdlib_module_names:
                continue
            root_spec = find_module(root, script_directory)
            if not root_spec and b"sys.path" in source:
                raise UnreadableSourceError(root)  # It may be on a path that is added later.
            if (
                root_spec
                and is_library_file(root_spec.origin or "")
                and root not in self.method_packages
            ):
                self.libraries.add(root)
            elif (spec := find_module(imported, script_directory)) and spec.has_location:
                self._visit(imported, Path(spec.origin or ""), spec.parent or "", script_directory)


def find_module(name: str, script_directory: str | None = None) -> ModuleSpec | None:
    """Find where a new process would import `name` from, without executing any module."""
    parent = name.rpartition(".")[0]
    path = None
    if parent:
        package = find_module(parent, script_directory)
        if package is None or package.submodule_search_locations is None:
            return None
        path = list(package.submodule_search_locations)
    elif script_directory and (spec := PathFinder.find_spec(name, [script_directory])):
        return spec
    for finder in sys.meta_path:
        try:
            if spec := finder.find_spec(name, path):
                return spec
        except KeyError:  # A namespace package whose parent is not imported.
            spec = ModuleSpec(name, None, is_package=True)
            tail = name.rpartition(".")[2]
            spec.submodule_search_locations = [str(Path(entry, tail)) for entry in path or ()]
            return spec
    return None


def _list_parents(name: str) -> Iterable[str]:
    parts = name.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts)))


@lru_cache(512)
def _parse(source: bytes, package: str) -> tuple[list[str], list[str]]:
    """Return the modules that `source` may import, and its literals that look like file names."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError as error:
        raise UnreadableSourceError(error.filename) from error
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    imports = [name for node in nodes for name in _list_imports(node, package)]
    return imports, list(filter(_FILE_NAME.fullmatch, texts))


def _list_imports(node: ast.AST, package: str) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level) if package or not level:
            source = resolve_name("." * level + (module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in names))
        case ast.Call(
            func=ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
            args=[ast.Constant(value=str(name)), *_],
        ) if package or not name.startswith("."):
            yield resolve_name(name, package)


def _get_versions(library: str) -> list[str]:
    try:
        return [
            metadata.version({"sklearn": "scikit-learn", "pyro": "pyro-ppl"}.get(library, library))
        ]
    except metadata.PackageNotFoundError:
        return [metadata.version(name) for name in sorted(_list_distributions().get(library, ()))]


_list_distributions = cache(metadata.packages_distributions)  # It takes about a second.
