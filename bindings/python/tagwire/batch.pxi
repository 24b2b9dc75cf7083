# Calls that are queued on a CUDA stream.
#
# They are only noted inside the block, and made at its end. Until then the stream is not held, so
# it can still be made to wait for the streams of their arrays, and the block may wait for it.

cdef enum Step:
    COLLECT, UNEVEN, BARRIER, SEND, RECV, COPY, PUT_SIGNAL, WAIT_SIGNAL, QUIET

cdef dict open_batches = {}  # by thread


cdef inline Batch open_batch():
    """This thread's, or None."""
    return open_batches.get(PyThread_get_thread_ident()) if open_batches else None


cdef make_call(Step step, owner, tuple given, Request request):
    if step == COLLECT:
        (<Group>owner).collect(given[0], given[1], given[2], given[3], given[4], request)
    elif step == UNEVEN:
        (<Group>owner)._uneven(given[0], given[1], given[2], given[3], given[4], None, request)
    elif step == BARRIER:
        (<Group>owner)._barrier(request)
    elif step == SEND:
        (<Group>owner)._send(given[0], given[1], given[2], None, request)
    elif step == RECV:
        (<Group>owner)._recv(given[0], given[1], given[2], None, request)
    elif step == COPY:
        (<Window>owner)._copy(given[0], given[1], given[2], given[3], request)
    elif step == PUT_SIGNAL:
        (<Window>owner)._put_signal(
            given[0], given[1], given[2], given[3], given[4], given[5], request
        )
    elif step == WAIT_SIGNAL:
        (<Window>owner)._wait_signal(given[0], given[1], given[2], request)
    else:
        (<Window>owner)._quiet(request)


@cython.final
cdef class Batch:
    """What Group.on_stream gives."""

    cdef Group group
    cdef uintptr_t stream
    cdef uintptr_t device_pointer  # its context is that of a default stream
    cdef list calls

    def __init__(self):
        raise TypeError("batches come from Group.on_stream")

    def __enter__(self):
        self.group.require_open()
        if open_batch() is not None:
            raise ValueError("on_stream cannot be nested")
        self.calls = []
        open_batches[PyThread_get_thread_ident()] = self

    cdef add(self, Step step, owner, tuple given, Request request):
        cdef Request queued = new_request() if request is None else request

        if (owner.group if type(owner) is Window else owner) is not self.group:
            raise ValueError("inside on_stream, calls must be on its own group")
        queued.is_noted = True
        self.calls.append((step, owner, given, queued))
        return request

    cdef launch(self, list calls):
        cdef Group group = self.group
        cdef Request request

        group.enter(None, None, None)
        with nogil:
            status = tw_group_status(group.handle)  # or a loop might never hear of a failure
            if status == UCS_OK:
                status = tw_stream_begin(<void *>self.stream, group.handle)
        if status != UCS_OK:
            group.leave(status, None)
            return
        try:
            for step, owner, given, request in calls:
                make_call(step, owner, given, request)
                request.is_noted = False
        finally:
            with nogil:
                status = tw_stream_end(group.handle)
            group.leave(status, None)

    def __exit__(self, kind, error, traceback):
        from ucxx._cuda_memory import context_for
        cdef Request request

        del open_batches[PyThread_get_thread_ident()]
        calls, self.calls = self.calls, None
        failure = functools.partial(ValueError, "its on_stream block ended with an error")
        try:
            if kind is None and calls:
                with context_for(self.device_pointer):
                    self.launch(calls)
        except _errors.GroupError as broken:
            failure = functools.partial(type(broken), str(broken), broken.ranks)
            raise
        finally:
            for _, _, _, request in calls:
                request.end_noting(failure)


cdef Batch new_batch(Group group, stream):
    from ucxx._cuda_streams import handle_of
    cdef Batch batch = Batch.__new__(Batch)

    batch.group, batch.stream = group, handle_of(stream)
    return batch
