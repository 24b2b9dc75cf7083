# Transfers that are ordered on CUDA streams.
#
# The worker is locked from an order's beginning to its end. A thread that took the GIL in between
# and called the worker would never give it back, so nothing there may run Python or allocate.

ctypedef int (*context_call_t)(void *) noexcept nogil

cdef context_call_t push_context = NULL
cdef context_call_t pop_context = NULL


cdef int check_stream(Array array) except -1:
    """Notes whether the next transfer must follow the array's stream. Other threads may run."""
    global push_context, pop_context
    cdef uintptr_t context = _cuda_streams.context_if_busy(array.ptr, array._stream)

    if context != 0 and push_context == NULL:
        push, pop = _cuda_streams.context_calls()
        push_context, pop_context = <context_call_t><uintptr_t>push, <context_call_t><uintptr_t>pop
    array._busy_context = context
    return 0


cdef ucs_status_t follow_stream(ucp_worker *worker, Array array) noexcept:
    """A default stream is that of the memory's context."""
    cdef void *context = <void *>array._busy_context
    cdef ucs_status_t status

    if push_context(context) != 0:
        return UCS_ERR_NO_DEVICE
    status = ucpx_cuda_stream_follow(worker, <void *>array._stream)
    pop_context(&context)
    return status


@cython.final
cdef class _QueuedCall:
    cdef UCXRequest request
    cdef uint64_t tag
    cdef ucpx_signal_t signal
    cdef void *result

    cdef void make(self) noexcept:
        cdef UCXRequest request = self.request
        cdef Array array = request._array

        self.result = request.call_ucp(
            request._endpoint._handle, array._view.buf, array._view.len, self.tag, FULL_MASK,
            array.cuda, False,
        )

    cdef register(self):
        if self.request._array is not None:  # or another thread has seen it end already
            self.request.started(self.result, self.request._array._view.len)


@cython.final
cdef class StreamBatch:
    """Transfers that hold a stream together. Their requests start at `launch`."""

    cdef UCXWorker _worker
    cdef uintptr_t _stream
    cdef uintptr_t _device_pointer
    cdef list _calls

    def __cinit__(self, UCXWorker worker not None, uintptr_t stream):
        self._worker, self._stream, self._calls = worker, stream, []

    cdef Array open(self, buffer):
        cdef Array array = buffer if isinstance(buffer, Array) else Array(buffer, self._stream)

        array.precede(self._stream)
        if array.cuda and self._device_pointer == 0:
            self._device_pointer = array.ptr
        return array

    cdef _QueuedCall add(self, UCXRequest request, Array array, uint64_t tag):
        cdef _QueuedCall call = _QueuedCall.__new__(_QueuedCall)

        if request._worker is not self._worker:
            raise ValueError("the endpoints of a batch must have one worker")
        request.prepare(array)
        call.request, call.tag = request, tag
        self._calls.append(call)
        return call

    def tag_send(self, UCXEndpoint endpoint not None, buffer, tag):
        return self.add(endpoint.request(TAG_SEND), self.open(buffer), number_of(tag)).request

    def tag_recv_own(self, UCXEndpoint endpoint not None, buffer, tag):
        request = endpoint.request(OWN_TAG_RECEIVE)
        return self.add(request, self.open(buffer), number_of(tag)).request

    cdef _QueuedCall access(self, UCXEndpoint endpoint, operation_t operation, buffer, key, offset):
        cdef _RemoteKey remote = unpack_key(endpoint, key)
        cdef Array array = self.open(buffer)
        cdef uint64_t address = place_block(remote, array, offset, operation == PUT)

        return self.add(start_access(endpoint, operation, remote), array, address)

    def get(self, UCXEndpoint endpoint not None, buffer, key, offset):
        return self.access(endpoint, GET, buffer, key, offset).request

    def put(self, UCXEndpoint endpoint not None, buffer, key, offset):
        return self.access(endpoint, PUT, buffer, key, offset).request

    def put_signal(
        self, UCXEndpoint endpoint not None, buffer, key, offset, signal_key, signal_offset,
        uint64_t value, bint add,
    ):
        cdef _RemoteKey word = unpack_key(endpoint, signal_key)
        cdef ucpx_signal_t signal = signal_for(word, signal_offset, value, add)
        cdef _QueuedCall call = self.access(endpoint, PUT, buffer, key, offset)

        call.signal = signal
        call.request._signal = &call.signal
        call.request.attachment = call.request.attachment, word
        return call.request

    cdef start(self, list calls):
        cdef _QueuedCall call
        cdef ucs_status_t status

        for call in calls:
            call.request._endpoint.require_open()
        status = ucpx_cuda_stream_begin(self._worker._handle, <void *>self._stream)
        if status != UCS_OK:
            check(status)
        for call in calls:
            call.make()
        ucpx_cuda_stream_end(self._worker._handle)
        # Those that go on come first, since ending the others may run the program's code.
        for call in calls:
            if UCS_PTR_IS_PTR(call.result):
                call.register()
        for call in calls:
            if not UCS_PTR_IS_PTR(call.result):
                call.register()

    def launch(self):
        """If it raises, none has started."""
        cdef _QueuedCall call
        cdef list calls = [call for call in self._calls if not call.request._is_cancelled]

        try:
            if calls:
                with _cuda_memory.context_for(self._device_pointer):
                    self.start(calls)
        finally:
            self.discard()
        for call in calls:
            if not call.request._endpoint.alive:
                call.request.withdraw()
        handle_events()

    def discard(self):
        """Cancels those that have not started."""
        cdef _QueuedCall call

        calls, self._calls = self._calls, []
        for call in calls:
            if call.request._handle == NULL and call.request._status == UCS_INPROGRESS:
                call.request._is_cancelled = True
                call.request.finish(UCS_ERR_CANCELED, 0, 0)
