"""Loading a plugin, and telling when its code has changed."""

import ast
import importlib.util
import os
import site
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from nerfcore.errors import InputError
from nerfcore.store.records import Record, digest, file_digest

_SOURCES = {".py", ".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".so"}
_LIBRARIES = {"nerfcore", "pydantic", "abc", "builtins"}  # whose classes every method inherits


def load_plugin(plugin: str) -> None:
    """Import a .py file, a package's folder, or a module by its name."""
    path = Path(os.path.expanduser(plugin))  # noqa: PTH111 (leaves ~nobody as it is)
    is_path = plugin.lower().endswith(".py") or "/" in plugin
    if is_path and not (path.is_file() or (path / "__init__.py").is_file()):
        cure = "Name a .py file or a package's folder, from the working directory"
        raise InputError(plugin, "no such plugin", cure)
    with explained_load(plugin):
        if not is_path:
            if plugin.partition(".")[0] != "nerfcore":
                _make_importable(Path.cwd())
            import_module(plugin)
            return
        path = path.resolve()
        top = path if path.is_dir() else path.parent
        if not (top / "__init__.py").is_file():
            _run_file(path)
            return
        while (top.parent / "__init__.py").is_file():
            top = top.parent
        _make_importable(top.parent)
        _require_importable(top.name, top / "__init__.py")
        parts = (path.with_suffix("") if path.is_file() else path).relative_to(top.parent).parts
        import_module(".".join(parts).removesuffix(".__init__"))


def _require_importable(name: str, file: Path) -> None:
    """Python has one module of each name, so a second would silently be given the first."""
    spec = importlib.util.find_spec(name)
    if spec and not (spec.origin and file.resolve() == Path(spec.origin).resolve()):
        raise ImportError(f"`{name}` is {spec.origin}, and not {file}: rename one of them")


def _run_file(path: Path) -> None:
    name = f"nerfcore_plugin_{digest(str(path))[:12]}"  # its own name may be another module's
    if name not in sys.modules:
        _make_importable(path.parent)
        sys.modules[name] = module = ModuleType(name)
        module.__file__ = str(path)
        try:
            # Not from cached bytecode, which misses an edit within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise


def _make_importable(folder: Path) -> None:
    """Last, so that nothing there hides an installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


@contextmanager
def explained_load(plugin: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        place = f", at {line}" if (line := users_line(error)) else ""
        cause = f"this plugin cannot be loaded ({type(error).__name__}: {error}{place})"
        raise InputError(plugin, cause, "Correct it, or install what it needs") from error


def users_line(error: BaseException) -> str | None:
    """The innermost place in its traceback that is in neither nerfcore nor a library."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None


def _is_users(file: str) -> bool:
    others = str(Path(__file__).parents[1]), "<", sys.base_prefix + "/lib", *site.getsitepackages()
    return not file.startswith(others)


def source_of(kind: type) -> Record:
    """Where a class is defined, and a hash of the code of it and of its bases.

    That is a package's every source file, or a lone file with the neighbours that it imports.
    """
    files: set[Path] = set()
    for each in kind.__mro__:
        top = each.__module__.partition(".")[0]
        if top not in _LIBRARIES:
            module = sys.modules[top]
            for folder in getattr(module, "__path__", ()):
                files |= _package_files(Path(folder))
            if not hasattr(module, "__path__") and (file := getattr(module, "__file__", None)):
                _add_with_imports(Path(file), files)
    own = getattr(sys.modules[kind.__module__], "__file__", None) or kind.__module__
    return {"file": str(own), "sha256": digest(sorted(map(file_digest, files)))}


def _package_files(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.suffix in _SOURCES and path.is_file()}


def _add_with_imports(file: Path, files: set[Path]) -> None:
    """By its text, so that an import inside a function counts too."""
    files.add(file)
    if str(file.parent) in site.getsitepackages():  # its neighbours are other people's
        return
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
        for name in {name.partition(".")[0] for name in names} - _LIBRARIES:
            module, package = file.with_name(f"{name}.py"), file.with_name(name)
            for own in filter(Path.is_file, (package / "__init__.py", module)):
                _require_importable(name, own)
            if module.is_file() and module not in files:
                _add_with_imports(module, files)
            elif package.is_dir():
                files |= _package_files(package)
