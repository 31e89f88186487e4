"""The three layers have a folder each, which setup.cfg cannot search."""

from setuptools import find_packages, setup

ROOTS = {"graphcore": ".", "graphcore_ops": "ops", "graphcore_runtime": "runtime"}

setup(
    packages=[package for name, root in ROOTS.items() for package in find_packages(root, include=[name, f"{name}.*"])],
    package_dir={name: f"{root}/{name}".removeprefix("./") for name, root in ROOTS.items()},
)
