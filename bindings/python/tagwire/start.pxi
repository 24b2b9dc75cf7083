# What a group starts from: options, a unique id, or the caller's own exchange.

cdef char[512] complaint


cdef void keep_complaint(ucs_log_level_t level, const char *text) noexcept nogil:
    if level <= UCS_LOG_LEVEL_WARN:
        strncpy(complaint, text, sizeof(complaint) - 1)


cdef int modify(ucp_config_t *config, name, value) except -1:
    """The library only logs why it refuses a setting, so the log is borrowed for the call."""
    cdef bytes encoded_name = os.fsencode(name), encoded_value = os.fsencode(str(value))

    if b"\0" in encoded_name + encoded_value:
        raise ValueError(f"the setting {name!r} has a NUL character")
    complaint[0] = 0
    ucpx_set_log_handler(<void *>keep_complaint)
    status = ucp_config_modify(config, encoded_name, encoded_value)
    ucpx_set_log_handler(NULL)
    if (libucxx := imported_ucxx()) is not None:
        libucxx.take_log()
    text = os.fsdecode(<bytes>complaint)  # empty if the log goes to a file
    if status != UCS_OK:
        raise ValueError(text or f"cannot set {name} to {value!r}")
    if text:
        warnings.warn(text)
    return 0


cdef double seconds(timeout) except -1:
    if not timeout > 0:
        raise ValueError(f"timeout must be over 0 seconds, or math.inf for none, not {timeout}")
    return timeout


@cython.final
cdef class Options:
    cdef tw_group_options_t values
    cdef ucp_config_t *config

    def __cinit__(self, timeout, bint check_nan, settings):
        self.values.timeout = 0 if timeout is None else seconds(timeout)
        self.values.check_nan = check_nan
        self.values.is_quiet = True
        self.values.is_interrupted = is_interrupted
        if settings:
            if ucp_config_read(NULL, NULL, &self.config) != UCS_OK:
                conclude(None)
                raise ValueError("the environment or ucx.conf has a bad setting; see the log")
            for name, value in dict(settings).items():
                modify(self.config, name, value)
            self.values.config = self.config

    def __dealloc__(self):
        ucp_config_release(self.config)


def unique_id(*, timeout=None, settings=None):
    """Bytes with which one group can start, or grow. They hold a secret.

    Any process may make them, and must stay alive until the group has started.
    """
    cdef Options options = Options(timeout, False, settings)
    cdef tw_unique_id_t made

    with nogil:
        status = tw_unique_id(&options.values, &made)
    conclude(failure_of(status))
    return (<char *>&made)[:sizeof(made)]


cdef int read_id(given, tw_unique_id_t *parsed) except -1:
    cdef bytes data = bytes(memoryview(given))

    if len(data) != sizeof(tw_unique_id_t):
        raise ValueError(f"a unique id has {sizeof(tw_unique_id_t)} bytes, not {len(data)}")
    memcpy(parsed, <char *>data, len(data))
    return 0


@cython.final
cdef class Exchange:
    """Lets the library call Python, and keeps what that raises."""

    cdef tw_exchange_t calls
    cdef object way
    cdef size_t size
    cdef object error

    def __cinit__(self, way, size_t size):
        self.way, self.size, self.calls.arg = way, size, <void *>self
        if hasattr(way, "set") and hasattr(way, "get"):
            self.calls.set, self.calls.get = set_in_store, get_from_store
        elif callable(way):
            self.calls.all_gather = gather_by_caller
        else:
            raise TypeError("the exchange must be a function, or a store with set and get")


cdef int gather_by_caller(const void *own, void *all, size_t length, void *arg) noexcept with gil:
    cdef Exchange exchange = <Exchange>arg

    try:
        parts = [bytes(memoryview(part)) for part in exchange.way((<char *>own)[:length])]
        if [len(part) for part in parts] != [length] * exchange.size:
            raise ValueError(f"the exchange must give a list of {exchange.size} ranks' bytes")
        joined = b"".join(parts)
        memcpy(all, <char *>joined, len(joined))
    except BaseException as error:
        exchange.error = error
    return exchange.error is not None


cdef int set_in_store(
    const char *key, const void *value, size_t length, void *arg
) noexcept with gil:
    cdef Exchange exchange = <Exchange>arg

    try:
        exchange.way.set(key.decode(), (<char *>value)[:length])
    except BaseException as error:
        exchange.error = error
    return exchange.error is not None


cdef int get_from_store(const char *key, void *value, size_t *length, void *arg) noexcept with gil:
    cdef Exchange exchange = <Exchange>arg

    try:
        found = exchange.way.get(key.decode())
        if not isinstance(found, bytes) or <size_t>len(found) > length[0]:
            raise ValueError(f"the store's get must wait for {key.decode()!r}, and give its bytes")
        length[0] = len(found)
        memcpy(value, <char *>found, length[0])
    except BaseException as error:
        exchange.error = error
    return exchange.error is not None
