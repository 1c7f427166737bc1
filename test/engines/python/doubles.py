"""Stands in for packages that need an accelerator, so that the code around them can be imported."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock


class Doubles:
    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, _path, _target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self.packages else None

    def create_module(self, spec):
        return MagicMock(name=spec.name, __name__=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, _module):
        pass


def install(*packages):
    sys.meta_path.insert(0, Doubles(packages))
