# Listeners, and the clients that wait at them.


@cython.final
cdef class UCXConnRequest:
    """A client that is waiting. It is rejected if no endpoint is made from it."""

    cdef ucp_conn_request *_handle

    cdef ucp_conn_request *use_up(self) except NULL:
        cdef ucp_conn_request *handle = self._handle

        if handle == NULL:
            raise ValueError("this connection request has been used already")
        self._handle = NULL
        return handle

    def __dealloc__(self):
        if self._handle != NULL:
            ucp_listener_reject(NULL, self._handle)


cdef offer_client(UCXListener listener, ucp_conn_request *handle):
    cdef UCXConnRequest request = UCXConnRequest.__new__(UCXConnRequest)

    request._handle = handle
    if listener is not None and listener._handle != NULL:
        call_safely(listener._on_client, (request,))


@cython.no_gc_clear
cdef class UCXListener:
    cdef object __weakref__
    cdef UCXWorker _worker
    cdef ucp_listener *_handle
    cdef object _on_client
    cdef readonly str ip
    cdef readonly int port

    @classmethod
    def create(
        cls, UCXWorker worker not None, port, cb_func, cb_args=None, cb_kwargs=None,
        deliver_endpoint=False, ip=None, endpoint_error_handling=True,
    ):
        """Calls `cb_func` with each client's request or, with `deliver_endpoint`, its endpoint."""
        cdef UCXListener self = UCXListener.__new__(UCXListener)
        cdef bytes address = pack_socket_address(
            _devices.any_address() if ip is None else ip, port
        )
        cdef ucp_listener_params_t params
        cdef ucp_listener_attr_t attr
        listener = weakref.ref(self)

        def on_client(request):
            if deliver_endpoint:
                request = listener().create_endpoint_from_conn_request(request)
            cb_func(request, *(cb_args or ()), **(cb_kwargs or {}))

        worker.require_open()
        self._worker = worker
        self._on_client = on_client
        params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR
        params.field_mask |= UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
        params.sockaddr.addr = <sockaddr *><char *>address
        params.sockaddr.addrlen = len(address)
        params.conn_handler.cb = <void *>on_client_arrived
        params.conn_handler.arg = register(self)
        check(ucp_listener_create(worker._handle, &params, &self._handle))
        attr.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR
        check(ucp_listener_query(self._handle, &attr))
        self.ip, self.port = unpack_socket_address(&attr.sockaddr)
        return self

    def create_endpoint_from_conn_request(self, conn_request, endpoint_error_handling=True):
        return UCXEndpoint.create_from_conn_request(self, conn_request)

    cdef release(self):
        if self._handle != NULL and self._worker.is_usable():
            ucp_listener_destroy(self._handle)
        self._handle = NULL

    def close(self):
        self.release()

    def __dealloc__(self):
        self.release()

    @property
    def closed(self):
        return self._handle == NULL or not self._worker._is_open
