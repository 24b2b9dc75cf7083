"""The two functions of libucs that libucp exports must act as OpenUCX's, once that is loaded.

Usage: libucs_program.py OPENUCX_LIBUCS   It logs the loader's error for a file named absent.so.
"""

import ctypes
import sys

ERROR_LEVEL = 1

process = ctypes.CDLL(None)
libucs = ctypes.CDLL(sys.argv[1])
ours, theirs = process.ucs_status_string, libucs.ucs_status_string
ours.restype = theirs.restype = ctypes.c_char_p
for status in range(-100, 2):
    assert ours(status) == theirs(status), (status, ours(status), theirs(status))

# ctypes looks a function up at its first use, which would free the error's text.
load, error, dispatch = process.dlopen, process.dlerror, process.ucs_log_dispatch
error.restype = ctypes.c_void_p
component = ctypes.c_char.in_dll(libucs, "ucs_global_opts")
load(b"absent.so", 1)
text = ctypes.c_void_p(error())
dispatch(b"client.c", 7, b"main", ERROR_LEVEL, ctypes.byref(component), b"%s", text)
