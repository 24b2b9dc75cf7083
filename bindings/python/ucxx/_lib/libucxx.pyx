"""The synchronous layer: UCP's objects, and requests that complete as their worker progresses.

Any thread may call anything here. A call that can copy for long releases the GIL.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t, uintptr_t
from libc.stdio cimport FILE, fclose
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.stdio cimport open_memstream
from posix.unistd cimport getpid

from ucxx._lib.arr cimport FLAT, LONG_COPY, Array
from ucxx._lib.ucp cimport *

import asyncio
import bisect
import collections
import enum
import functools
import ipaddress
import itertools
import json
import logging
import operator
import os
import re
import secrets
import select
import socket
import struct
import sys
import threading
import time
import weakref

import numpy

from ucxx import _cuda_memory, _cuda_streams, _devices, exceptions

logger = logging.getLogger("ucx")

# By ucs_log_level_t. The last is for lines that were asked for, such as UCX_PROTO_INFO's.
cdef list LOG_LEVELS = [logging.CRITICAL, logging.ERROR, logging.WARNING] + [logging.INFO] * 2
LOG_LEVELS += [logging.DEBUG] * 8 + [logging.WARNING]

# An event names its endpoint, listener or worker by number, because that may be gone by then.
# Looking one up runs no bytecode, so no other thread can handle a later event in between.
cdef dict owners = {}
cdef object serial_numbers = itertools.count(1)

# Kept here because every operation compares it, and getpid is a system call.
cdef int this_process = getpid()


cdef void *register(owner) except NULL:
    serial = next(serial_numbers)
    owners[serial] = weakref.ref(owner, functools.partial(owners.pop, serial))
    return <void *><uintptr_t>serial


cdef look_up(dict references, uintptr_t key):
    reference = references.get(key)
    return None if reference is None else reference()


cdef call_safely(callback, tuple arguments):
    try:
        callback(*arguments)
    except Exception:
        logger.exception("a callback failed: %r", callback)


cdef int handle_event(event_t *event, list errors) except -1:
    if event.kind == REQUEST_DONE:
        (<UCXRequest>event.owner).on_done(event)
    elif event.kind == LINE_LOGGED:
        text = (<char *>event.handle).decode(errors="replace")
        free(event.handle)
        if errors is not None and event.status == UCS_LOG_LEVEL_ERROR:
            errors.append(text)
        else:
            logger.log(LOG_LEVELS[event.status], "%s", text)
    else:
        owner = look_up(owners, <uintptr_t>event.owner)
        if event.kind == CLIENT_ARRIVED:
            offer_client(owner, <ucp_conn_request *>event.handle)
        elif owner is not None and event.kind == ENDPOINT_FAILED:
            (<UCXEndpoint>owner).fail(<ucs_status_t>event.status)
        elif owner is not None:
            take_active_message(owner, event)
    return 0


cdef int handle_events(list errors=None) except -1:
    """Error lines go to `errors`, if given, in place of the log."""
    cdef event_t event

    while True:
        if postponed:
            saved = postponed.popleft()
            memcpy(&event, <char *>saved, sizeof(event))
        elif not pop_event(&event):
            return 0
        handle_event(&event, errors)


cdef error_for(ucs_status_t status, str detail=None):
    return exceptions.for_status(status, detail or ucs_status_string(status).decode())


cdef int check(ucs_status_t status, error_type=None) except -1:
    """Raises what the library has logged as the cause."""
    cdef list errors = None if status == UCS_OK else []

    handle_events(errors)
    if status != UCS_OK:
        cause = "; ".join(errors)
        raise error_for(status, cause) if error_type is None else error_type(cause)
    return 0


@cython.final
cdef class _Text:
    """A FILE that collects what is printed to it."""

    cdef FILE *stream
    cdef char *text
    cdef size_t length

    def __cinit__(self):
        self.stream = open_memstream(&self.text, &self.length)
        if self.stream == NULL:
            raise MemoryError()

    cdef str finish(self):
        fclose(self.stream)
        try:
            return os.fsdecode(self.text[:self.length])
        finally:
            free(self.text)


def get_ucx_version():
    cdef unsigned major, minor, release

    ucp_get_version(&major, &minor, &release)
    return major, minor, release


def deliver_events():
    """For the package tagwire, whose calls may have logged."""
    handle_events()


def take_log():
    ucpx_set_log_handler(<void *>on_line)


def _after_fork():
    global this_process, rest_count
    this_process = getpid()
    rest_count = secrets.randbits(32)
    postponed.clear()
    forget_events()


include "context.pxi"
include "address.pxi"
include "tag.pxi"
include "request.pxi"
include "worker.pxi"
include "endpoint.pxi"
include "listener.pxi"
include "active.pxi"
include "frames.pxi"
include "memory.pxi"
include "streams.pxi"
include "threads.pxi"
include "spinner.pxi"

VERSION = ucpx_get_version_string().decode()
COMMIT = GIT_COMMIT.decode()
take_log()
os.register_at_fork(after_in_child=_after_fork)
