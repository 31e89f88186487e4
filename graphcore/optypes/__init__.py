"""Fluid's op types, by family. Each is defined by its lowering onto the primitives."""

import importlib
import pkgutil

# Importing a module registers its op types.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
