# Endpoints. Each has an error handler, because detecting failures costs nothing.


@cython.no_gc_clear
cdef class UCXEndpoint:
    cdef object __weakref__
    cdef UCXWorker _worker
    cdef ucp_ep *_handle
    cdef ucs_status_t _failure
    cdef set _requests
    cdef object _inbox  # active messages, oldest first
    cdef object _readers  # requests of am_recv that wait for those
    cdef object _on_close
    cdef dict _keys  # unpacked, by their bytes
    cdef bint _has_peer_closed
    cdef readonly bint has_reported_failure
    cdef readonly UCXRequest close_request  # of close_when_delivered
    cdef readonly uintptr_t handle
    cdef readonly object local_address  # these two: (host, port), if it came through a listener
    cdef readonly object remote_address

    @staticmethod
    cdef UCXEndpoint open(UCXWorker worker, ucp_ep_params_t *params):
        cdef UCXEndpoint self = UCXEndpoint.__new__(UCXEndpoint)
        cdef ucp_ep_attr_t attr
        cdef ucs_status_t status

        worker.require_open()
        self._worker = worker
        self._requests = set()
        self._keys = {}
        self._readers = collections.deque()
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA
        params.err_handler.cb = <void *>on_endpoint_failed
        params.err_handler.arg = register(self)
        params.user_data = params.err_handler.arg
        self._inbox = collections.deque()
        status = ucp_ep_create(worker._handle, params, &self._handle)
        if status == UCS_OK:
            self.handle = <uintptr_t>self._handle
            attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR
            if ucp_ep_query(self._handle, &attr) == UCS_OK:
                self.remote_address = unpack_socket_address(&attr.remote_sockaddr)
                self.local_address = unpack_socket_address(&attr.local_sockaddr)
            worker._endpoints[self.handle] = weakref.ref(self)
            self._inbox.extend(worker._early_messages.pop(self.handle, ()))
        check(status)
        return self

    @classmethod
    def create(
        cls, UCXWorker worker not None, str ip_address, port, endpoint_error_handling=True,
        *, bint encrypt=False,
    ):
        cdef bytes address = pack_socket_address(ip_address, port)
        cdef ucp_ep_params_t params

        params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS
        params.flags = UCPX_EP_PARAMS_FLAG_ENCRYPT if encrypt else 0
        params.sockaddr.addr = <sockaddr *><char *>address
        params.sockaddr.addrlen = len(address)
        return UCXEndpoint.open(worker, &params)

    @classmethod
    def create_from_worker_address(
        cls, UCXWorker worker not None, UCXAddress address not None,
        endpoint_error_handling=True,
    ):
        cdef ucp_ep_params_t params

        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
        params.address = <ucp_address_t *><char *>address._padded
        return UCXEndpoint.open(worker, &params)

    @classmethod
    def create_from_conn_request(
        cls, UCXListener listener not None, UCXConnRequest conn_request not None,
        endpoint_error_handling=True,
    ):
        cdef ucp_ep_params_t params

        listener._worker.require_open()
        params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST
        params.conn_request = conn_request.use_up()
        return UCXEndpoint.open(listener._worker, &params)

    cdef release(self):
        """What has been sent still arrives: the library drains the connection in the background."""
        cdef ucp_ep *handle = self._handle
        cdef ucp_request_param_t param
        cdef void *result

        self._handle = NULL
        if handle != NULL and self._worker.is_usable():
            self._worker._endpoints.pop(self.handle, None)
            param.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS
            param.flags = UCP_EP_CLOSE_FLAG_FORCE
            result = ucp_ep_close_nbx(handle, &param)
            if UCS_PTR_IS_PTR(result):
                ucp_request_free(result)

    def __dealloc__(self):
        self.release()

    cdef end_waiting(self):
        for request in list(self._requests):
            (<UCXRequest>request).withdraw()
        self._match_active_messages(None)
        handle_events()
        callback, self._on_close = self._on_close, None
        if callback is not None:
            call_safely(callback, ())

    cdef fail(self, ucs_status_t status):
        if self._handle != NULL:
            self._failure = status
            self.note_peers_close()
            self.end_waiting()

    def close(self):
        """Cancels unfinished operations. The peer's unread messages stay with the worker."""
        if self._handle != NULL:
            self.release()
            self.forget()

    def close_when_delivered(self, bint force):
        """Drops unread messages. `close_request` ends when completed sends are safe from an exit.

        With `force`, unfinished operations end at once, and not only then.
        """
        cdef ucp_ep *handle = self._handle
        cdef uint64_t flags = UCP_EP_CLOSE_FLAG_FORCE if force else 0
        cdef UCXRequest request

        if not self.is_usable:
            self.close()
            return
        self.note_peers_close()
        self._handle = NULL
        self._worker._endpoints.pop(self.handle, None)
        request = self.close_request = UCXRequest.make(self._worker, None, CLOSE)
        request.started(request.call_ucp(handle, NULL, 0, flags, 0, False, False), 0)
        self.forget()

    cdef forget(self):
        self._inbox.clear()
        self._keys.clear()
        self.end_waiting()

    def close_blocking(self, period=0, max_attempts=1):
        self.close()

    def set_close_callback(self, cb_func, cb_args=None, cb_kwargs=None):
        """Calls it once, when the endpoint fails or is closed; at once, if it has been."""
        self._on_close = functools.partial(cb_func, *(cb_args or ()), **(cb_kwargs or {}))
        if not self.alive:
            self.end_waiting()

    def remove_close_callback(self):
        self._on_close = None

    cdef report(self, ucs_status_t status):
        """The error for a failure of the connection."""
        peer = "{}:{}".format(*self.remote_address) if self.remote_address else "its peer"
        name = f"endpoint {self.handle:#x} to {peer}"
        cause = ucs_status_string(status).decode()
        self.has_reported_failure = True
        self.note_peers_close()
        if status == UCS_ERR_CONNECTION_RESET and self._has_peer_closed:
            return exceptions.UCXPeerClosedError(f"{name}: the peer has closed the connection")
        if status == UCS_ERR_NOT_CONNECTED:
            cause += "; is anything listening there?"
        return error_for(status, f"{name}: {cause}")

    cdef note_peers_close(self):
        if self._handle != NULL and self._worker.is_usable():
            self._has_peer_closed = ucpx_ep_has_peer_closed(self._handle)

    def raise_on_error(self):
        if self._failure != UCS_OK:
            raise self.report(self._failure)

    def channel_binding(self):
        cdef unsigned char binding[UCPX_CHANNEL_BINDING_BYTES]
        cdef ucs_status_t status

        self.require_open()
        status = ucpx_ep_channel_binding(self._handle, binding)
        if status == UCS_ERR_UNSUPPORTED:
            return None
        check(status)
        return binding[:UCPX_CHANNEL_BINDING_BYTES]

    def is_alive(self):
        return self.alive

    @property
    def alive(self):
        return self._handle != NULL and self._failure == UCS_OK

    @property
    def worker_handle(self):
        return self._worker.handle

    @property
    def unfinished_sends(self):
        sends = [item for item in list(self._requests) if (<UCXRequest>item)._operation <= AM_SEND]
        return [item for item in sends if not item.is_abandoned]

    @property
    def is_inherited(self):
        return self._worker._process != this_process

    @property
    def is_usable(self):
        """False once this end or its worker is closed, and in a forked child."""
        return self._handle != NULL and self._worker.is_usable()

    cdef inline int require_open(self) except -1:
        if self._handle == NULL:
            raise exceptions.UCXCloseError(f"endpoint {self.handle:#x} is closed")
        return self._worker.require_open()

    cdef UCXRequest request(self, operation_t operation):
        self.require_open()
        return UCXRequest.make(self._worker, self, operation)

    cdef UCXRequest post(self, operation_t operation, arr, uint64_t tag=0, uint64_t mask=0):
        cdef Array array = as_array(arr)  # first: it may run code that closes the endpoint
        cdef UCXRequest request = self.request(operation).post(array, self._handle, tag, mask)

        # A tagged receive belongs to the worker, and would outlast its peer.
        if self._failure != UCS_OK or self._handle == NULL:
            request.withdraw()
            handle_events()
        return request

    def tag_send(self, arr, tag):
        return self.post(TAG_SEND, arr, number_of(tag))

    def tag_recv(self, arr, tag, tag_mask=UCXXTagMaskFull):
        return self.post(TAG_RECEIVE, arr, number_of(tag), number_of(tag_mask))

    def tag_recv_own(self, arr, tag, tag_mask=UCXXTagMaskFull):
        """Matches only what the peer has sent on this connection."""
        return self.post(OWN_TAG_RECEIVE, arr, number_of(tag), number_of(tag_mask))

    def tag_probe_own(self, tag, tag_mask=UCXXTagMaskFull, bint remove=False):
        cdef uint64_t number = number_of(tag), mask = number_of(tag_mask)
        cdef ucp_tag_recv_info_t info
        cdef ucp_recv_desc *message = NULL

        if self._handle != NULL and self._worker.is_usable():
            message = ucpx_tag_probe_from_nb(self._handle, number, mask, remove, &info)
        return TagProbeResult.make(self._worker, message, &info, remove)

    def tag_send_multi(self, arrays, tag):
        return send_frames(self, arrays, number_of(tag))

    def tag_recv_multi(self, tag, tag_mask=UCXXTagMaskFull):
        """The result's `py_buffers` get the frames."""
        return FramesReceive(self, number_of(tag), number_of(tag_mask))

    def stream_send(self, arr):
        return self.post(STREAM_SEND, arr)

    def stream_recv(self, arr):
        return self.post(STREAM_RECEIVE, as_idle_array(arr))

    def am_send(self, arr):
        return self.post(AM_SEND, arr)

    def am_probe(self):
        return len(self._inbox) > 0

    def am_recv(self):
        """The request's `recv_buffer` gets the next active message."""
        reader = self.request(AM_RECEIVE)
        self._readers.append(reader)
        self._worker._requests.add(reader)
        self._match_active_messages(None)
        return reader

    def am_put_back(self, UCXRequest request not None):
        """Gives the message of a completed am_recv to the next one."""
        put_back_active_message(self, request.attachment)

    def _match_active_messages(self, _):
        match_active_messages(self)

    def put(self, buffers, key, offsets):
        return access(self, PUT, buffers, key, offsets)

    def put_signal(self, buffer, key, offset, signal_key, signal_offset, value, add):
        return put_with_signal(self, buffer, key, offset, signal_key, signal_offset, value, add)

    def check_signal(self, key, offset):
        unpack_key(self, key).locate_word(offset)

    def get(self, buffers, key, offsets):
        return access(self, GET, buffers, key, offsets)

    def flush(self):
        cdef UCXRequest request = self.request(FLUSH)

        return request.started(request.call_ucp(self._handle, NULL, 0, 0, 0, False, False), 0)
