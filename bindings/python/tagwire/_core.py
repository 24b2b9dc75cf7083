"""Replaces itself with the compiled _core.pyx, which is in the same file as ucxx's extension.

A process then has one copy of the library. Two would overwrite each other's metrics and dumps.
Loading the file imports nothing of ucxx.
"""

import importlib.machinery
import importlib.util
import os
import sys

folder = os.path.join(os.path.dirname(os.path.dirname(__file__)), "ucxx", "_lib")
extension = importlib.machinery.PathFinder.find_spec("libucxx", [folder])
if extension is None:
    raise ImportError(f"the extension is not built in {folder}; install the package with pip")
spec = importlib.util.spec_from_file_location(__name__, extension.origin)
sys.modules[__name__] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
