from PyInstaller.utils.hooks import collect_data_files, collect_submodules

hiddenimports = [*collect_submodules("graphcore_ops"), *collect_submodules("graphcore")]
datas = collect_data_files("graphcore_ops")
# Compiled kernels are found by a hash of their source.
module_collection_mode = {"graphcore_ops": "pyz+py"}
