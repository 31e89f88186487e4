from PyInstaller.utils.hooks import collect_data_files, collect_submodules

# The bridge would bring all of PyTorch along. PyInstaller finds it by itself in a program that imports it.
hiddenimports = [
    *collect_submodules("graphcore_ops"),
    *collect_submodules("graphcore", lambda name: not name.startswith("graphcore.torch")),
]
datas = collect_data_files("graphcore_ops")
# Compiled kernels are found by a hash of their source.
module_collection_mode = {"graphcore_ops": "pyz+py"}
