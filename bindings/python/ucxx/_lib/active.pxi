# Active messages. Until it is asked for, each stays with the library, which counts it.


@cython.final
@cython.no_gc_clear
cdef class BudgetCharge:
    """While it lives, so many bytes count against the worker's budget."""

    cdef UCXWorker _worker
    cdef Py_ssize_t _size

    def __cinit__(self, UCXWorker worker not None, Py_ssize_t size):
        self._worker = worker
        if worker.is_usable():
            self._size = size
            ucpx_worker_charge_budget(worker._handle, size)

    def __dealloc__(self):
        if self._size > 0 and self._worker.is_usable():
            ucpx_worker_charge_budget(self._worker._handle, -self._size)


@cython.final
@cython.no_gc_clear
cdef class _ActiveMessage:
    cdef UCXWorker _worker
    cdef void *_data  # the library's, until `fetch`
    cdef size_t _length
    cdef bint _is_on_device
    cdef bint _is_asked_for
    cdef UCXRequest _fetch
    cdef BudgetCharge _charge
    cdef readonly uint64_t number

    def __dealloc__(self):
        self.release()

    cdef release(self):
        if self._data != NULL and self._worker.is_usable():
            ucp_am_data_release(self._worker._handle, self._data)
        self._data = NULL

    cdef store(self):
        """So that its sender does not wait for an am_recv, while the budget has room."""
        if self._length > self._worker.max_message_size:
            self.fetch()
        elif self._data != NULL and not self._is_asked_for:
            ucpx_am_data_store(self._worker._handle, self._data)

    cdef UCXRequest fetch(self):
        cdef UCXRequest request = UCXRequest.make(self._worker, None, AM_RECEIVE)
        cdef void *data = self._data

        self._is_asked_for = True
        try:
            self._worker.require_within_limit(self._length)
            allocate = _cuda_memory.allocate if self._is_on_device else allocate_bytes
            request.recv_buffer = allocate(self._length)
            array = Array(request.recv_buffer)
            if not is_fresh(array):
                array.synchronize()
            self._worker.require_open()  # allocating device memory lets other threads run
            self._data = NULL
            request.post(array, data)
        except Exception as error:  # whatever an allocator raises is for am_recv's caller
            request._error = error
            self.release()
            request.finish(UCS_ERR_CANCELED, 0, 0)
        self._fetch = request
        if request._status == UCS_INPROGRESS:
            self._charge = BudgetCharge(self._worker, self._length)
        return request


cdef take_active_message(UCXWorker worker, event_t *event):
    cdef _ActiveMessage message = _ActiveMessage.__new__(_ActiveMessage)
    cdef UCXEndpoint endpoint

    message._worker = worker
    message._data = event.handle
    message._length = event.length
    message._is_on_device = event.status
    message.number = worker._request_count
    worker._request_count += 1
    if not worker._is_open:
        return
    if event.endpoint == NULL:
        endpoint = look_up(worker._endpoints, event.number)
    else:
        endpoint = look_up(owners, <uintptr_t>event.endpoint)
        if endpoint is None or endpoint._handle == NULL:
            return
    if endpoint is None:
        worker._early_messages.setdefault(event.number, []).append(message)
    else:
        endpoint._inbox.append(message)
        endpoint._match_active_messages(None)
    if not message._is_asked_for:
        message.store()


cdef match_active_messages(UCXEndpoint endpoint):
    cdef _ActiveMessage message
    cdef UCXRequest reader, fetch

    while endpoint._readers:
        reader = endpoint._readers[0]
        if reader._status != UCS_INPROGRESS:
            endpoint._readers.popleft()
            continue
        if not endpoint._inbox:
            if endpoint.alive:
                return
            reader.withdraw()
            continue
        message = endpoint._inbox[0]
        if not message._is_asked_for:
            if message.fetch()._status == UCS_INPROGRESS:
                message._fetch.add_done_callback(endpoint._match_active_messages)
            continue
        fetch = message._fetch
        if fetch is None or fetch._status == UCS_INPROGRESS:
            return
        endpoint._inbox.popleft()
        message._charge = None
        if fetch.is_withdrawn:
            continue
        reader.attachment = message
        reader.recv_buffer = fetch.recv_buffer
        reader._error = fetch._error
        reader.finish(fetch._status, 0, fetch._info.length)


cdef put_back_active_message(UCXEndpoint endpoint, _ActiveMessage message):
    if message is not None and endpoint._handle != NULL:
        message._charge = BudgetCharge(endpoint._worker, message._length)
        bisect.insort(endpoint._inbox, message, key=operator.attrgetter("number"))
        match_active_messages(endpoint)
