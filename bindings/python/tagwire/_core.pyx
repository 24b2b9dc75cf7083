# cython: auto_pickle=False
"""The calls of <tagwire/group.h>. The GIL guards this module's state, and each call releases it."""

cimport cython
from cpython.buffer cimport (
    PyBUF_FORMAT, PyBUF_STRIDES, PyBuffer_FillInfo, PyBuffer_IsContiguous, PyBuffer_Release,
    PyObject_CheckBuffer, PyObject_GetBuffer
)
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyNumber_AsSsize_t, PyNumber_Index
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.limits cimport INT_MAX, INT_MIN
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcpy, strncpy
from posix.mman cimport munmap

from tagwire.api cimport *

import _thread
import array
import functools
import os
import sys
import threading
import types
import warnings
import weakref

from tagwire import _errors, _exit

cdef extern from "<pythread.h>" nogil:
    unsigned long PyThread_get_thread_ident()

cdef extern from *:
    """
    #if !CYTHON_USE_TP_FINALIZE
    #error "groups and requests need __del__; on the limited API, set CYTHON_USE_TP_FINALIZE=1"
    #elif defined(Py_LIMITED_API)
    /* Every CPython exports this, but the limited API has it only from 3.15. */
    PyAPI_FUNC(int) PyObject_CallFinalizerFromDealloc(PyObject *);
    #endif
    """

cdef dict modules = sys.modules
cdef dict ERROR_TYPES = {
    UCS_ERR_INVALID_PARAM: ValueError,
    TW_ERR_RANK_FAILED: _errors.RankFailedError,
    TW_ERR_MISMATCH: _errors.MismatchError,
    TW_ERR_TIMED_OUT: _errors.TimedOutError,
    TW_ERR_ABORTED: _errors.AbortedError,
    TW_ERR_NAN: _errors.NaNError,
}

cdef unsigned long main_thread = threading.main_thread().ident
cdef int handlers_running = 0  # signal handlers, inside calls of the library
cdef object interruption = None  # what one of those has raised


cdef int run_signal_handlers() noexcept with gil:
    global handlers_running, interruption
    handlers_running += 1
    try:
        if interruption is None:
            PyErr_CheckSignals()
    except BaseException as error:
        interruption = error
    handlers_running -= 1
    return interruption is not None


cdef inline bint is_main_thread() noexcept nogil:
    return PyThread_get_thread_ident() == main_thread


cdef int is_interrupted(void *unused) noexcept nogil:
    # Other threads run no handlers, and at exit Python ends one that asks for the GIL.
    return is_main_thread() and run_signal_handlers()


cdef failure_of(ucs_status_t status):
    """None, or a maker of the exception. It must directly follow the call that gave the status."""
    cdef const tw_error_t *error

    if status == UCS_OK:
        return None
    error = tw_last_error()
    # Making these cannot start the cycle collector, whose finalizers might replace the error.
    text = error.text.decode("utf-8", "replace")
    ranks = (<char *>error.ranks)[:error.rank_count * sizeof(int)]
    kind = ERROR_TYPES.get(status, _errors.GroupError)
    if kind is ValueError:
        return functools.partial(kind, text)
    return functools.partial(kind, text, array.array("i", ranks))


cdef imported_ucxx():
    """Its extension, or None. That takes over the library's log, and queues the lines."""
    module = modules.get("ucxx._lib.libucxx")
    # Another thread may be in the middle of importing it.
    return module if module is not None and hasattr(module, "take_log") else None


cdef int conclude(failure) except -1:
    """Ends every call. A signal handler's exception goes before the abort that it has caused."""
    global interruption
    if interruption is not None and is_main_thread():
        error, interruption = interruption, None
        raise error
    if (libucxx := imported_ucxx()) is not None:
        libucxx.deliver_events()
    if failure is not None:
        raise failure()
    return 0


cdef Py_ssize_t bounded(value, str name, Py_ssize_t least, Py_ssize_t most) except? -1:
    cdef Py_ssize_t number = PyNumber_AsSsize_t(value, ValueError)

    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


cdef inline Py_ssize_t natural(value, str name) except -1:
    return bounded(value, name, 0, PY_SSIZE_T_MAX)


cdef choose(dict choices, key, str name):
    if (choice := choices.get(key)) is None:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {key!r}")
    return choice


include "element.pxi"
include "buffer.pxi"
include "start.pxi"
include "request.pxi"
include "member.pxi"
include "group.pxi"
include "window.pxi"
include "batch.pxi"


def _after_fork():
    global main_thread
    main_thread = PyThread_get_thread_ident()
    forget_notifier()
    forget_groups()
    open_batches.clear()


reset_ended()
os.register_at_fork(after_in_child=_after_fork)
