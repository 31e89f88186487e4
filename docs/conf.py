"""Sphinx's settings. Its source folder is the repository, so the pages' links work there and on the site alike."""

project = html_title = "graphcore"
extensions = ["myst_parser"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
root_doc = "README"
html_theme = "furo"
myst_heading_anchors = 3
smartquotes = False

SIDEBAR = {
    "Start": "tutorial migrating deploying tagging pytorch",
    "Layers": "crf lambda-layer lod recurrent control-flow images detection",
    "Training and running": "training files datasets onnx cuda distributed inspecting",
    "Reference": "api differences coverage performance ../CHANGELOG",
    "Inside": "architecture extending",
}


def _add_sidebar(app, page, source):
    """Here, because the README would show these directives as text anywhere else."""
    for caption, names in SIDEBAR.items() if page == root_doc else ():
        entries = "".join(f"docs/{name}\n" for name in names.split())
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", _add_sidebar)
