"""Tells PyInstaller what the library loads only when a program needs it."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
