"""Python imports this module as it starts. It may be any Python, so the syntax here is the plainest."""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    try:
        from graphcore.porting.launch import prepare
    except Exception:  # a Python without graphcore, or too old for it, is left as it is
        pass
    else:
        prepare()
    # This module hides any other of its name, which must still run.
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if "sitecustomize" not in str(error):
            raise


if __name__ == "sitecustomize":
    _start()
