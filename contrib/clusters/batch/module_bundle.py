"""Usage: python module_bundle.py BUNDLE MODULE ARGUMENT ...

Starting a job imports 600 modules, with five calls to the file system for each. On a shared file system, thousands of
jobs then slow everyone down. So the driver puts the compiled code of those modules into one file, and a job runs a copy
of this script, which imports MODULE with that file's help and calls its `main`.

The script uses only the standard library. A job whose Python is not exactly the driver's ignores the bundle.
"""

import importlib
import importlib.machinery
import importlib.util
import marshal
import os
import sys
from types import CodeType

_PACKAGES = {"contrib", "luigi", "msgspec", "blake3", "xxhash", "psutil", "dateutil", "tenacity", "tornado"}
_PACKAGES |= {"requests", "urllib3", "idna", "certifi", "charset_normalizer"}
_PACKAGES |= {"jsonschema", "jsonschema_specifications", "referencing", "rpds", "attr", "attrs", "typing_extensions"}
"""What greenpipe and Luigi import as they start, besides the standard library."""


def _python(watched: list[str]) -> list[object]:
    """Describe this Python, with the times of the files and folders that change when its modules do."""
    times = [os.stat(path).st_mtime_ns for path in watched]
    return [sys.version, sys.prefix, sys.flags.optimize, os.environ.get("PYTHONPATH"), times]


def packed() -> bytes:
    """Return a bundle of the modules that a job needs to start, as far as this process has imported them."""
    import sysconfig

    importlib.import_module("psutil")  # a job needs it as it ends
    wanted = _PACKAGES | sys.stdlib_module_names
    modules = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in wanted:
            continue
        loader = getattr(module, "__loader__", None)
        if type(loader) is importlib.machinery.SourceFileLoader and loader.name == name:
            modules[name] = loader.path, marshal.dumps(loader.get_code(name))
        elif type(loader) is importlib.machinery.ExtensionFileLoader and loader.name == name:
            modules[name] = loader.path, b""  # the job loads this from its file, but need not search for it
    # Installing a package changes the time of the folder that it lies in. A file that lies elsewhere may be edited.
    installed = tuple(filter(os.path.isdir, (sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib"))))
    watched = [*installed, *(path for path, _ in modules.values() if not path.startswith(installed))]
    return marshal.dumps((watched, _python(watched), modules))


class _Loader(importlib.machinery.SourceFileLoader):
    code = b""

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self.code)
        return code


class _Finder:
    def __init__(self, bundle: str) -> None:
        self._modules: dict[str, tuple[str, bytes]] = {}
        try:
            with open(bundle, "rb") as file:
                watched, python, modules = marshal.loads(file.read())
            if python == _python(watched):
                self._modules = modules
        except (OSError, ValueError, EOFError):
            pass

    def find_spec(self, name: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self._modules:
            return None
        file, code = self._modules[name]
        if not code:
            return importlib.util.spec_from_file_location(name, file)
        loader = _Loader(name, file)
        loader.code = code
        spec = importlib.machinery.ModuleSpec(name, loader, origin=file)
        spec.has_location = True  # so that `__file__` is the real file, beside which the module's data lies
        if loader.is_package(name):
            spec.submodule_search_locations = [os.path.dirname(file)]
        return spec


def main(bundle: str, name: str, *arguments: str) -> None:
    finder = _Finder(bundle)
    sys.meta_path.insert(0, finder)
    module = importlib.import_module(name)
    sys.meta_path.remove(finder)
    del finder
    module.main(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
