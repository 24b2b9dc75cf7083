# Requests.


cdef inline Array as_array(buffer):
    """Ready for a transfer. Other threads may run meanwhile, so read handles only afterwards."""
    cdef Array array = buffer if isinstance(buffer, Array) else Array(buffer)

    array.synchronize()
    return array


ctypedef enum operation_t:
    TAG_SEND, STREAM_SEND, AM_SEND
    TAG_RECEIVE, OWN_TAG_RECEIVE, PROBED_RECEIVE, STREAM_RECEIVE, AM_RECEIVE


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

    cdef void *call_ucp(
        self, void *target, void *data, size_t size, uint64_t tag, uint64_t mask, bint is_cuda,
    ) noexcept nogil:
        """`target` is the endpoint, or the message to receive."""
        cdef ucp_worker *worker = self._worker._handle
        cdef ucp_request_param_t param

        param.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS
        param.user_data = <void *>self
        param.callback = <void *>on_sent
        param.flags = 0
        if self._operation == TAG_SEND:
            return ucp_tag_send_nbx(<ucp_ep *>target, data, size, tag, &param)
        if self._operation == STREAM_SEND:
            return ucp_stream_send_nbx(<ucp_ep *>target, data, size, &param)
        if self._operation == AM_SEND:
            param.flags = UCP_AM_SEND_FLAG_REPLY
            # A header of one byte marks device memory; see on_active_message.
            return ucp_am_send_nbx(<ucp_ep *>target, 0, <char *>"D", is_cuda, data, size, &param)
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

    cdef UCXRequest post(self, Array array, void *target, uint64_t tag=0, uint64_t mask=0):
        cdef UCXWorker worker = self._worker
        cdef bint sends = self._operation <= AM_SEND
        cdef void *data = array.bytes_to_send() if sends else array.bytes_to_fill()
        cdef size_t size = array._view.len
        cdef void *message
        cdef void *result

        worker.require_open()
        self._array = array
        # With the GIL released, another thread could close the endpoint under a call that takes it.
        # A long message that is here already is therefore received by its handle.
        if size >= LONG_COPY and self._operation == OWN_TAG_RECEIVE:
            message = ucpx_tag_probe_from_nb(<ucp_ep *>target, tag, mask, True, &self._info)
            if message != NULL:
                self._operation, target = PROBED_RECEIVE, message
        if size >= LONG_COPY and self._operation in (TAG_RECEIVE, PROBED_RECEIVE, AM_RECEIVE):
            worker._callers += 1
            with nogil:
                result = self.call_ucp(target, data, size, tag, mask, array.cuda)
            worker._callers -= 1
        else:
            result = self.call_ucp(target, data, size, tag, mask, array.cuda)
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

    cdef finish(self, ucs_status_t status, uint64_t sender_tag, size_t length):
        cdef object keep_alive = self

        self._status = status
        self._info.sender_tag = sender_tag
        self._info.length = length
        self._array = None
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
        if self._status >= UCS_OK:
            return
        if self._error is not None:
            raise self._error
        if self._endpoint is not None and self._endpoint._failure != UCS_OK and not self.cancelled:
            if self._status == UCS_ERR_CANCELED or self._status == self._endpoint._failure:
                self._endpoint.raise_on_error()
        raise error_for(self._status)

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
    def status(self):
        return <int>self._status

    @property
    def length(self):
        """How many bytes a receive has stored."""
        return self._info.length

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
