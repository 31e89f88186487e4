"""Importing the library leaves the rest of the process as it was."""

import os
import subprocess
import sys


def test_import_leaves_the_root_logger_alone():
    code = "import logging as l; import graphcore.fluid; print(len(l.root.handlers), l.root.level)"
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path))
    assert subprocess.check_output([sys.executable, "-c", code], env=env, timeout=120).split()[-2:] == [b"0", b"30"]
