"""`graphcore run` puts this folder on PYTHONPATH, where the Pythons that a script starts find `sitecustomize`."""
