# Requests.


cdef inline Array view_of(buffer):
    return buffer if isinstance(buffer, Array) else Array(buffer)


cdef inline Array as_array(buffer):
    """Ready for `post`. Other threads may run meanwhile, so read handles only afterwards."""
    cdef Array array = view_of(buffer)

    if array._stream != 0 and array._view.len > 0:
        check_stream(array)
    return array


cdef Array as_idle_array(buffer):
    """For the calls that cannot follow a stream, and so must wait for it."""
    cdef Array array = view_of(buffer)

    array.synchronize()
    return array


WITHDRAWN = "the sender gave the message up before it had arrived"


ctypedef enum operation_t:
    TAG_SEND, STREAM_SEND, PUT, AM_SEND
    TAG_RECEIVE, OWN_TAG_RECEIVE, PROBED_RECEIVE, STREAM_RECEIVE, AM_RECEIVE, GET
    FLUSH, CLOSE


@cython.final
cdef class UCXRequest:
    """One operation. Its worker keeps it, and so its buffer, alive until it has completed."""

    cdef UCXWorker _worker
    cdef UCXEndpoint _endpoint
    cdef operation_t _operation
    cdef void *_handle
    cdef ucs_status_t _status
    cdef ucp_tag_recv_info_t _info
    cdef Array _array
    cdef object _error
    cdef list _callbacks
    cdef bint _is_long
    cdef bint _is_cancelled
    cdef bint _is_misordered
    cdef int _array_order
    cdef char *_memory  # of a tagged receive's handle, which can then be asked after its end
    cdef ucp_rkey *_key
    cdef ucpx_signal_t *_signal  # only while it is being posted
    cdef Array _spare
    cdef readonly Array own_buffer  # in which it has gone on since release_buffer
    cdef readonly bint is_abandoned  # by release_buffer
    cdef readonly int order  # of the array that a tagged receive's message came from
    cdef public object attachment
    cdef readonly object recv_buffer
    cdef readonly uint64_t number  # grows with each request of its worker

    @staticmethod
    cdef UCXRequest make(UCXWorker worker, UCXEndpoint endpoint, operation_t operation):
        cdef UCXRequest request = UCXRequest.__new__(UCXRequest)

        request._worker = worker
        request._endpoint = endpoint
        request._operation = operation
        request._status = UCS_INPROGRESS
        request.number = worker._request_count
        worker._request_count += 1
        return request

    def __dealloc__(self):
        PyMem_Free(self._memory)

    cdef void *call_ucp(
        self, void *target, void *data, size_t size, uint64_t tag, uint64_t mask, bint is_cuda,
        bint is_device_frame,
    ) noexcept nogil:
        """`target` is the endpoint or the message. `tag` is a put's address, or a close's flags."""
        cdef ucp_worker *worker = self._worker._handle
        cdef ucp_request_param_t param

        param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS
        param.user_data = <void *>self
        param.callback = <void *>on_sent
        param.flags = 0
        if not is_cuda:  # which spares a query of the driver
            param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE
            param.memory_type = UCS_MEMORY_TYPE_HOST
        if self._operation == TAG_SEND and self._array_order != FLAT:
            return ucpx_tag_send_marked_nbx(
                <ucp_ep *>target, data, size, tag, self._array_order, &param
            )
        if self._operation == TAG_SEND:
            return ucp_tag_send_nbx(<ucp_ep *>target, data, size, tag, &param)
        if self._operation == STREAM_SEND:
            return ucp_stream_send_nbx(<ucp_ep *>target, data, size, &param)
        if self._operation == AM_SEND:
            param.flags = UCP_AM_SEND_FLAG_REPLY
            # A header marks device memory; see on_active_message.
            return ucp_am_send_nbx(
                <ucp_ep *>target, 0, <char *>"D", is_device_frame, data, size, &param
            )
        if self._operation == PUT and self._signal != NULL:
            return ucpx_put_signal_nbx(
                <ucp_ep *>target, data, size, tag, self._key, self._signal, &param
            )
        if self._operation == PUT:
            return ucp_put_nbx(<ucp_ep *>target, data, size, tag, self._key, &param)
        if self._operation == GET:
            return ucp_get_nbx(<ucp_ep *>target, data, size, tag, self._key, &param)
        if self._operation == FLUSH:
            return ucp_ep_flush_nbx(<ucp_ep *>target, &param)
        if self._operation == CLOSE:
            param.flags = UCPX_EP_CLOSE_FLAG_FINAL | <uint32_t>tag
            return ucp_ep_close_nbx(<ucp_ep *>target, &param)
        if self._memory != NULL:
            param.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST
            param.request = self._memory + self._worker.context._request_size
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO
        param.callback = <void *>on_tag_received
        param.tag_info = &self._info
        if self._operation == TAG_RECEIVE:
            return ucp_tag_recv_nbx(worker, data, size, tag, mask, &param)
        if self._operation == OWN_TAG_RECEIVE:
            return ucpx_tag_recv_from_nbx(<ucp_ep *>target, data, size, tag, mask, &param)
        if self._operation == PROBED_RECEIVE:
            return ucp_tag_msg_recv_nbx(worker, data, size, <ucp_recv_desc *>target, &param)
        param.callback = <void *>on_bytes_received
        param.length = &self._info.length
        if self._operation == AM_RECEIVE:
            return ucp_am_recv_data_nbx(worker, target, data, size, &param)
        param.flags = UCP_STREAM_RECV_FLAG_WAITALL
        return ucp_stream_recv_nbx(<ucp_ep *>target, data, size, &self._info.length, &param)

    cdef inline int prepare(self, Array array) except -1:
        array.bytes_to_send() if self._operation <= AM_SEND else array.bytes_to_fill()
        self._worker.require_open()
        self._array = array
        self._array_order = array.memory_order()
        if TAG_RECEIVE <= self._operation <= PROBED_RECEIVE:
            self._memory = <char *>PyMem_Malloc(self._worker.context._request_size)
            if self._memory == NULL:
                raise MemoryError()
        return 0

    cdef UCXRequest post(self, Array array, void *target, uint64_t tag=0, uint64_t mask=0):
        cdef UCXWorker worker = self._worker
        cdef void *data = array._view.buf
        cdef size_t size = array._view.len
        cdef bint is_device_frame = self._operation == AM_SEND and array.is_device_frame()
        cdef ucs_status_t status
        cdef void *message
        cdef void *result

        self.prepare(array)
        if array._busy_context != 0:
            status = follow_stream(worker._handle, array)
            if status != UCS_OK:
                return self.started(<void *><Py_ssize_t>status, size)
            result = self.call_ucp(target, data, size, tag, mask, True, is_device_frame)
            ucpx_cuda_stream_end(worker._handle)
            return self.started(result, size)
        # With the GIL released, another thread could close the endpoint under a call that takes it.
        # A long message that is here already is therefore received by its handle.
        if size >= LONG_COPY and self._operation == OWN_TAG_RECEIVE:
            message = ucpx_tag_probe_from_nb(<ucp_ep *>target, tag, mask, True, &self._info)
            if message != NULL:
                self._operation, target = PROBED_RECEIVE, message
        if size >= LONG_COPY and self._operation in (TAG_RECEIVE, PROBED_RECEIVE, AM_RECEIVE):
            worker._callers += 1
            with nogil:
                result = self.call_ucp(target, data, size, tag, mask, array.cuda, is_device_frame)
            worker._callers -= 1
        else:
            result = self.call_ucp(target, data, size, tag, mask, array.cuda, is_device_frame)
        return self.started(result, size)

    cdef UCXRequest started(self, void *result, size_t size):
        cdef UCXWorker worker = self._worker

        if not UCS_PTR_IS_PTR(result):
            if result != NULL:
                self.explain(UCS_PTR_STATUS(result))
            self.finish(UCS_PTR_STATUS(result), self._info.sender_tag, self._info.length)
        elif self._status == UCS_INPROGRESS:
            self._handle = result
            self._is_long = size >= LONG_COPY
            worker._long_requests += self._is_long
            worker._requests.add(self)
            if self._endpoint is not None:
                self._endpoint._requests.add(self)
        return self

    cdef explain(self, ucs_status_t status):
        cdef list errors = []

        handle_events(errors)
        if errors:
            self._error = error_for(status, "; ".join(errors))

    cdef on_done(self, event_t *event):
        # The takeover thread may complete a request just before the worker's end frees them all.
        if self._memory == NULL and self._worker._is_open:
            ucp_request_free(event.handle)
        self.finish(<ucs_status_t>event.status, event.number, event.length)

    cdef finish(self, ucs_status_t status, uint64_t sender_tag, size_t length):
        cdef object keep_alive = self

        self._status = status
        self._info.sender_tag = sender_tag
        self._info.length = length
        self._array = self._spare = None
        if self._memory != NULL and self.has_message():
            self.order = ucpx_tag_recv_request_mark(self.own_handle())
            # One is in C's order and one in Fortran's. A message that was cut cannot be kept.
            self._is_misordered = self.order + self._array_order == 3 and status == UCS_OK
        self._worker._requests.discard(self)
        if self._handle != NULL:
            self._handle = NULL
            self._worker._long_requests -= self._is_long
            if self._endpoint is not None:
                self._endpoint._requests.discard(self)
        callbacks, self._callbacks = self._callbacks, None
        if callbacks is not None:
            for callback in callbacks:
                call_safely(callback, (keep_alive,))

    cdef inline void *own_handle(self):
        return self._memory + self._worker.context._request_size

    cpdef bint has_message(self):
        """Whether a receive has ended with a message, whole or cut."""
        return self._status == UCS_OK or self._status == UCS_ERR_MESSAGE_TRUNCATED

    def release_buffer(self, Array filled=None):
        """Frees the caller's buffer. Make progress and repeat until it is True.

        A long send is withdrawn. Anything else goes on in memory of its own. To keep a receive's
        message in `own_buffer`, pass its buffer as `filled`.
        """
        cdef size_t done
        cdef Array spare
        cdef void *to

        self.is_abandoned = True
        handle_events()
        if self._status == UCS_INPROGRESS and self._spare is None and self._array is not None:
            if self.may_withdraw():
                status = ucpx_request_withdraw(self._handle)
                if status == UCS_OK:
                    self._array = None
                if status != UCS_ERR_UNSUPPORTED:
                    return status == UCS_OK
            if self._array.is_constant():
                return True
            self.make_spare()
        if self._status != UCS_INPROGRESS:
            if filled is not None and self.own_buffer is None and self.has_message():
                self.own_buffer = Array(filled.read(self._info.length))
            return True
        if self._array is None or self._array is self._spare or not self._worker.is_usable():
            return True
        spare = self._spare
        to = NULL if spare is None else spare._view.buf
        if ucpx_request_move_buffer(self._handle, to, &done) != UCS_OK:
            return False
        self._array = spare
        if filled is not None:
            spare.write(filled, done)
            self.own_buffer = spare
        return True

    def release_stream(self):
        """True once a cancelled send is withdrawn. Repeat it until then, or until the request ends.

        A peer that keeps the request from ending loses its connection.
        """
        cdef size_t done

        self.is_abandoned = True
        if self._handle == NULL or not self._worker.is_usable():
            return False
        if self._operation <= AM_SEND and ucpx_request_withdraw(self._handle) == UCS_OK:
            self._array = None
            return True
        ucpx_request_move_buffer(self._handle, NULL, &done)
        return False

    cdef bint may_withdraw(self):
        """Not the head or the table of several frames, without which the rest is never received."""
        return self._worker.is_usable() and (
            self._operation == PUT
            or (self._operation <= AM_SEND and self._array._view.len > HEAD_ROOM)
        )

    cdef make_spare(self):
        """Without memory for one, the operation must end where it is."""
        cdef Array array = self._array, spare

        try:
            if array.cuda:
                spare = Array(_cuda_memory.allocate_beside(array.ptr, array._view.len))
            else:
                spare = Array(allocate_bytes(array._view.len))
            if self._operation <= AM_SEND:
                spare.write(array)
        except (MemoryError, exceptions.UCXError):
            return
        if self._status == UCS_INPROGRESS:
            self._spare = spare

    cdef withdraw(self):
        if self._handle != NULL:
            if self._worker.is_usable():
                ucp_request_cancel(self._worker._handle, self._handle)
        elif self._status == UCS_INPROGRESS and self._array is None:
            self.finish(UCS_ERR_CANCELED, 0, 0)  # an am_recv that no message has come for

    def cancel(self):
        """Withdraws the operation, unless it has been matched. True if it is withdrawn already."""
        self._is_cancelled = True
        self.withdraw()
        handle_events()
        return self.cancelled

    def add_done_callback(self, callback):
        """Calls `callback(request)`, on the thread that completes the request."""
        if self._status != UCS_INPROGRESS:
            callback(self)
        elif self._callbacks is None:
            self._callbacks = [callback]
        else:
            self._callbacks.append(callback)

    def check_error(self):
        self.check_status()
        if self._is_misordered:
            raise exceptions.misordered()

    cpdef check_status(self):
        cdef UCXEndpoint endpoint = self._endpoint

        if self._status >= UCS_OK:
            return
        if self._error is not None:
            raise self._error
        if endpoint is not None and not self.cancelled:
            if self._status == UCS_ERR_CANCELED:
                endpoint.raise_on_error()
            elif self._status == UCS_ERR_CONNECTION_RESET or self._status == endpoint._failure:
                raise endpoint.report(self._status)
        raise error_for(self._status, WITHDRAWN if self.is_withdrawn else None)

    def is_completed(self):
        return self._status != UCS_INPROGRESS

    async def wait(self):
        """Lets the event loop run until the request has completed. Something must make progress."""
        await future_of(self)
        self.check_error()

    @property
    def completed(self):
        return self._status != UCS_INPROGRESS

    @property
    def cancelled(self):
        return self._is_cancelled and self._status == UCS_ERR_CANCELED

    @property
    def is_withdrawn(self):
        """Whether a receive has matched a message that its sender then took back."""
        return self._status == UCS_ERR_NO_MESSAGE

    @property
    def has_lost_its_sender(self):
        return self._status in (UCS_ERR_CONNECTION_RESET, UCS_ERR_ENDPOINT_TIMEOUT, UCS_ERR_CANCELED)

    @property
    def is_lost(self):
        """Whether a receive has ended without a message."""
        return self._status < UCS_OK and not self.has_message()

    @property
    def status(self):
        return <int>self._status

    @property
    def length(self):
        """How many bytes a receive has stored."""
        return self._info.length

    @property
    def is_misordered(self):
        return self._is_misordered

    @property
    def sender(self):
        """The `handle` of the open endpoint on which a tagged receive has matched, or 0."""
        if self._memory == NULL or not self._worker.is_usable():
            return 0
        return <uintptr_t>ucpx_tag_recv_request_sender(self.own_handle())

    @property
    def sender_tag(self):
        return UCXXTag(self._info.sender_tag)


def _resolve(future):
    if not future.done():
        future.set_result(None)


def future_of(UCXRequest request):
    """A future of the running loop that is done when the request is, however that ends."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def wake(_):
        if asyncio._get_running_loop() is loop:
            _resolve(future)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(_resolve, future)

    request.add_done_callback(wake)
    return future
