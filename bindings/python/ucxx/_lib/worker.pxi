# The worker.

# The longest that one call makes progress for, so that other tasks get their turn.
cdef double TIME_SLICE = 1e-3

DEFAULT_MAX_MESSAGE_SIZE = 64 << 30
DEFAULT_MAX_FRAMES = 1 << 20

# The library points at unfinished requests and exposed memory, so they must never be garbage.
cdef dict all_requests = {}


@cython.no_gc_clear
cdef class UCXWorker:
    cdef object __weakref__
    cdef ucp_worker *_handle
    cdef int _process
    cdef bint _is_open
    cdef bint _is_armed
    cdef int _callers  # that are inside the library with the GIL released
    cdef int _long_requests
    cdef uint64_t _request_count
    cdef set _requests
    cdef dict _endpoints  # weak references, by handle
    cdef dict _early_messages  # active ones, by the handle of an endpoint that is yet to be created
    cdef set _exposed
    cdef _Takeover _takeover
    cdef object _progress_thread
    cdef object _on_thread_start
    cdef readonly UCXContext context
    cdef public size_t max_message_size
    cdef public size_t max_frames

    def __cinit__(
        self, UCXContext context not None, enable_delayed_submission=False,
        enable_python_future=False,
    ):
        cdef ucp_worker_params_t params
        cdef ucp_am_handler_param_t handler

        self.context = context
        self.max_message_size = DEFAULT_MAX_MESSAGE_SIZE
        self.max_frames = DEFAULT_MAX_FRAMES
        self._exposed = set()
        self._on_thread_start = tuple
        self._process = getpid()
        self._requests = set()
        self._endpoints = {}
        self._early_messages = {}
        params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE
        params.thread_mode = UCS_THREAD_MODE_MULTI
        check(ucp_worker_create(context._handle, &params, &self._handle))
        self._is_open = True
        all_requests[<uintptr_t>self._handle] = self._requests, self._exposed
        if context._features & UCP_FEATURE_AM:
            handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB
            handler.field_mask |= UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            handler.id = 0
            handler.flags = UCP_AM_FLAG_PERSISTENT_DATA
            handler.cb = <void *>on_active_message
            handler.arg = register(self)
            check(ucp_worker_set_am_recv_handler(self._handle, &handler))

    def __dealloc__(self):
        if self.is_usable():
            ucp_worker_destroy(self._handle)

    cdef bint is_usable(self):
        return self._is_open and self._process == getpid()

    cdef inline int require_open(self) except -1:
        if not self._is_open:
            raise exceptions.UCXCloseError("the worker is closed")
        if self._process != this_process:
            raise exceptions.UCXCloseError(
                f"this belongs to process {self._process}: a forked child must connect anew"
            )
        return 0

    cdef int require_within_limit(self, size) except -1:
        if size > self.max_message_size:
            raise exceptions.over_limit(size, "bytes", self.max_message_size, "max_message_size")
        return 0

    def close(self):
        """Gives what was sent time to arrive, and cancels the rest."""
        if not self.is_usable():
            return
        self.stop_progress_thread()
        self._is_open = False
        if self._takeover is not None:
            self._takeover.stop()
        while self._callers > 0:
            time.sleep(TIME_SLICE)
        handle_events()
        all_requests.pop(<uintptr_t>self._handle)
        unfinished = list(self._requests)
        for request in unfinished:
            (<UCXRequest>request)._handle = NULL
        with nogil:
            ucp_worker_destroy(self._handle)
        self._requests.clear()
        for request in unfinished:
            if not request.completed:
                (<UCXRequest>request).finish(UCS_ERR_CANCELED, 0, 0)
        for handle in list(self._endpoints):
            if (endpoint := look_up(self._endpoints, handle)) is not None:
                endpoint.close()
        while self._exposed:
            memory = self._exposed.pop()
            if (<UCXMemory>memory)._views == 0:  # or it ends with the context, which it holds
                memory.close()
        self._early_messages.clear()
        handle_events()

    cdef bint advance(self, double patience, double limit) except -1:
        cdef bint has_worked

        self.require_open()
        if self._takeover is not None and self._takeover._shared.has_woken_program:
            self._takeover._shared.has_woken_program = False
        if patience > 0 or self._long_requests > 0:
            self._callers += 1
            with nogil:
                has_worked = progress_for(self._handle, patience, limit)
            self._callers -= 1
        else:
            has_worked = progress_for(self._handle, patience, limit)
        return has_worked

    cdef disarm(self):
        """Progress undoes an arm, so whoever sleeps on the descriptor must wake and arm again."""
        if self._is_armed and self._is_open:
            self._is_armed = False
            ucp_worker_signal(self._handle)

    def progress(self):
        """Does what can be done now. True if there was anything."""
        has_worked = self.advance(0, TIME_SLICE)
        self.disarm()
        handle_events()
        return has_worked

    cpdef bint spin(self, double patience) except -1:
        """Makes progress until something completes, or `patience` seconds pass with no work."""
        has_worked = self.advance(patience, TIME_SLICE)
        self.disarm()
        handle_events()
        return has_worked

    def progress_and_arm(self):
        """For when the descriptor is readable. It stays so for as long as there is more to do."""
        self._is_armed = False
        for _ in range(2):  # the first arm only takes the signal that made it readable
            self.advance(0, TIME_SLICE)
            handle_events()
            if not self._is_open or self.arm():
                return
        self.signal()

    def init_blocking_progress_mode(self):
        """For programs that call it. A worker is always ready for progress_worker_event."""

    def progress_worker_event(self, int epoll_timeout=-1):
        """Makes progress. If there was none to make, sleeps first for at most that many ms."""
        if self.progress():
            return True
        if self.arm():
            events = select.poll()
            events.register(self.epoll_file_descriptor, select.POLLIN)
            events.poll(epoll_timeout)
        self._is_armed = False
        return self.progress()

    def set_progress_thread_start_callback(self, cb_func, cb_args=None, cb_kwargs=None):
        self._on_thread_start = functools.partial(cb_func, *(cb_args or ()), **(cb_kwargs or {}))

    def start_progress_thread(self, bint polling_mode=False, epoll_timeout=1):
        """The thread makes progress until stop_progress_thread or close, and runs the callbacks."""
        self.require_open()
        if self._progress_thread is None:
            is_polling = polling_mode or not self.context._features & UCP_FEATURE_WAKEUP
            arguments = self, is_polling, self._on_thread_start
            self._progress_thread = threading.Thread(
                target=_run_progress, args=arguments, name="ucxx-progress", daemon=True
            )
            self._progress_thread.start()

    def stop_progress_thread(self):
        thread, self._progress_thread = self._progress_thread, None
        if thread is not None and self.is_usable():
            if self.context._features & UCP_FEATURE_WAKEUP:
                self.signal()
            join_other(thread)

    def start_takeover(self, wake_program):
        """Has threads stand in while nobody makes progress.

        They run only the callbacks of requests, and call `wake_program`. After that the program
        must make progress as soon as it can.
        """
        self.require_open()
        _Takeover(self, wake_program)

    def arm(self):
        cdef ucs_status_t status

        self.require_open()
        status = ucp_worker_arm(self._handle)
        self._is_armed = status == UCS_OK
        check(UCS_OK if status == UCS_ERR_BUSY else status)
        return status == UCS_OK

    def signal(self):
        self.require_open()
        check(ucp_worker_signal(self._handle))

    @property
    def epoll_file_descriptor(self):
        cdef int descriptor

        self.require_open()
        check(ucp_worker_get_efd(self._handle, &descriptor))
        return descriptor

    @property
    def handle(self):
        return <uintptr_t>self._handle

    @property
    def closed(self):
        return not self._is_open

    @property
    def info(self):
        self.require_open()
        cdef _Text printed = _Text()
        ucp_worker_print_info(self._handle, printed.stream)
        return printed.finish()

    def dump(self, path=None):
        cdef bytes encoded = b"" if path is None else os.fsencode(path)
        cdef const char *name = NULL
        cdef ucs_status_t status

        if path is not None:
            if b"\0" in encoded:
                raise ValueError(f"the path {path!r} has a NUL character")
            name = encoded
        self.require_open()
        self._callers += 1
        with nogil:
            status = ucpx_worker_dump(self._handle, name)
        self._callers -= 1
        check(status)

    def get_stats(self):
        self.require_open()
        cdef _Text printed = _Text()
        ucpx_worker_print_stats(self._handle, printed.stream)
        metrics = json.loads(os.fsencode(printed.finish()))
        return {metric.pop("name"): metric for metric in metrics}

    def get_address(self):
        cdef ucp_address_t *address
        cdef size_t length

        self.require_open()
        check(ucp_worker_get_address(self._handle, &address, &length))
        try:
            return UCXAddress((<char *>address)[:length])
        finally:
            ucp_worker_release_address(self._handle, address)

    def create_endpoint_from_hostname(self, ip_address, port, endpoint_error_handling=True):
        return UCXEndpoint.create(self, ip_address, port)

    def create_endpoint_from_worker_address(self, address, endpoint_error_handling=True):
        return UCXEndpoint.create_from_worker_address(self, address)

    def expose(self, buffer, bint writable=False):
        return UCXMemory(self, as_idle_array(buffer), writable)

    def allocate(self, nbytes, bint writable=False):
        if not 0 < operator.index(nbytes) <= sys.maxsize:
            raise ValueError(f"cannot allocate {nbytes} bytes")
        return UCXMemory(self, None, writable, nbytes)

    def tag_recv(self, arr, tag, tag_mask=UCXXTagMaskFull):
        cdef Array array = as_array(arr)

        request = UCXRequest.make(self, None, TAG_RECEIVE)
        return request.post(array, NULL, number_of(tag), number_of(tag_mask))

    def tag_probe(self, tag, tag_mask=UCXXTagMaskFull, bint remove=False):
        cdef ucp_tag_recv_info_t info
        cdef ucp_recv_desc *message

        self.require_open()
        message = ucp_tag_probe_nb(self._handle, number_of(tag), number_of(tag_mask), remove, &info)
        return TagProbeResult.make(self, message, &info, remove)

    def tag_recv_with_handle(self, arr, TagProbeResult probe_result not None):
        cdef Array array = as_array(arr)
        cdef ucp_recv_desc *message = probe_result._message

        if message == NULL:
            raise ValueError("the probe removed no message, or that has been received already")
        if probe_result._worker is not self:
            raise ValueError("the probe was made on another worker")
        array.bytes_to_fill()
        probe_result._message = NULL
        return UCXRequest.make(self, None, PROBED_RECEIVE).post(array, message)
