"""Plain-text tables for the terminal."""

from collections.abc import Container, Iterable, Sequence


def printable(text: object) -> str:
    """The text with line breaks and control characters spelled out, since names can come from any file."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], numeric: Container[int] = ()) -> str:
    """The columns at the positions in `numeric` are aligned to the right."""
    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if position in numeric else '<'}{width}" for position, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)
