# Memory that all ranks allocate together, and one-sided access to it.

cdef dict SIGNAL_OPS = {"add": TW_ATOMIC_ADD, "set": TW_ATOMIC_SET}
cdef dict ATOMIC_OPS = SIGNAL_OPS | {
    "and": TW_ATOMIC_AND, "or": TW_ATOMIC_OR, "xor": TW_ATOMIC_XOR,
    "compare_set": TW_ATOMIC_COMPARE_SET,
}
cdef dict COMPARISONS = {"==": TW_EQ, "!=": TW_NE, ">": TW_GT, ">=": TW_GE, "<": TW_LT, "<=": TW_LE}
cdef dict WORDS = {
    "int32": range(-2**31, 2**31), "uint32": range(2**32),
    "int64": range(-2**63, 2**63), "uint64": range(2**64),
}


cdef uint64_t word_from(value, str dtype) except? 0:
    number = PyNumber_Index(value)
    if number not in choose(WORDS, dtype, "dtype"):
        raise ValueError(f"{number} does not fit {dtype}")
    return number % len_of(WORDS[dtype])


cdef len_of(numbers):
    return numbers.stop - numbers.start


@cython.final
cdef class Part:
    """Exports one rank's part of a window."""

    cdef Mapping mapping
    cdef void *address
    cdef Py_ssize_t nbytes

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.nbytes, 0, flags)


cdef Window create_window(Group group, Py_ssize_t nbytes):
    cdef Window window = Window.__new__(Window)
    cdef Mapping mapping = Mapping()

    window.group, window.nbytes = group, nbytes
    group.enter(None, None, None)
    with nogil:
        status = tw_window_create(nbytes, group.handle, &window.handle)
    if status == UCS_OK:
        mapping.start = tw_window_keep_memory(window.handle, &mapping.length)
        group.mappings[<uintptr_t>window.handle] = mapping
    group.leave(status, None)
    return window


@cython.final
cdef class Window:
    """Zeroed host memory of the same size on every rank. Offsets are in bytes.

    By the buffer protocol it is this rank's part: numpy.frombuffer(window, "float32"). Such an
    array stays valid after the window or its group has closed. The memory is then freed once both
    the window and the arrays are dropped.
    """

    cdef tw_window_t *handle
    cdef Part exported  # for good, since NumPy releases a buffer and holds only its object
    cdef int callers
    cdef readonly Group group
    cdef readonly Py_ssize_t nbytes

    def __init__(self):
        raise TypeError("windows come from Group.window")

    cdef int require_open(self) except -1:
        if self.handle == NULL:
            raise ValueError("the window is closed")
        return self.group.require_open()

    cdef int rank_from(self, rank) except -1:
        self.require_open()
        return self.group.rank_from(rank, "rank")

    cdef tw_request_t **enter(self, Request request, Buffer buffer) except? NULL:
        self.require_open()
        slot = self.group.enter(request, buffer, None)
        self.callers += 1
        return slot

    cdef leave(self, ucs_status_t status, Request request):
        self.callers -= 1
        return self.group.leave(status, request)

    cdef Part part_of(self, int rank):
        cdef Part part = Part()

        self.require_open()
        part.mapping, part.nbytes = self.group.mappings[<uintptr_t>self.handle], self.nbytes
        part.address = tw_window_pointer(self.handle, rank)
        return None if part.address == NULL else part

    def __getbuffer__(self, Py_buffer *view, int flags):
        self.exported = self.part_of(self.rank_from(self.group.rank))
        PyBuffer_FillInfo(view, self, self.exported.address, self.nbytes, 0, flags)

    def memory(self, rank):
        """A memoryview of that rank's part, or None if the rank is on another host."""
        part = self.part_of(self.rank_from(rank))
        return None if part is None else memoryview(part)

    def close(self):
        """Collective. Its requests must have ended. One that is left open goes with its group."""
        cdef tw_window_t *handle = self.handle

        if handle == NULL or self.group.refusal is not None:
            return
        if self.callers > 0:
            raise ValueError("another call is still waiting in the window")
        self.group.enter(None, None, None)
        self.handle, mapping = NULL, self.group.mappings.pop(<uintptr_t>handle)
        with nogil:
            status = tw_window_destroy(handle)
        if status == UCS_ERR_INVALID_PARAM:
            self.handle, self.group.mappings[<uintptr_t>handle] = handle, mapping
        self.group.leave(status, None)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        # After an exception the other ranks are elsewhere, and would not join a collective call.
        if kind is None:
            self.close()

    cdef _copy(self, bint is_put, Buffer buffer, rank, offset, Request request):
        cdef int peer = self.rank_from(rank)
        cdef size_t start = natural(offset, "offset")

        if open_batch() is not None:
            return open_batch().add(COPY, self, (is_put, buffer, peer, start), request)
        cdef tw_request_t **slot = self.enter(request, buffer)
        with nogil:
            if is_put:
                status = tw_put(buffer.address, buffer.nbytes, peer, start, self.handle, slot)
            else:
                status = tw_get(buffer.address, buffer.nbytes, peer, start, self.handle, slot)
        return self.leave(status, request)

    cdef _put_signal(self, a, rank, offset, signal_offset, value, op, Request request):
        cdef Buffer buffer = source(a, None)
        cdef int peer = self.rank_from(rank)
        cdef size_t start = natural(offset, "offset")
        cdef size_t word = natural(signal_offset, "signal_offset")
        cdef tw_atomic_op_t code = choose(SIGNAL_OPS, op, "op")
        cdef uint64_t number = word_from(value, "uint64")

        if open_batch() is not None:
            given = buffer, peer, start, word, number, op
            return open_batch().add(PUT_SIGNAL, self, given, request)
        cdef tw_request_t **slot = self.enter(request, buffer)
        with nogil:
            status = tw_put_signal(
                buffer.address, buffer.nbytes, peer, start, word, code, number, self.handle, slot
            )
        return self.leave(status, request)

    cdef _wait_signal(self, offset, value, compare, Request request):
        cdef size_t word = natural(offset, "offset")
        cdef tw_compare_t code = choose(COMPARISONS, compare, "compare")
        cdef uint64_t number = word_from(value, "uint64"), seen = 0
        cdef uint64_t *result = &seen

        if open_batch() is not None:
            return open_batch().add(WAIT_SIGNAL, self, (word, number, compare), request)
        if request is not None:
            request.result, result = SIGNAL, &request.signal
        cdef tw_request_t **slot = self.enter(request, None)
        with nogil:
            status = tw_wait_signal(word, code, number, result, self.handle, slot)
        return self.leave(status, request) or seen

    cdef _quiet(self, Request request):
        if open_batch() is not None:
            return open_batch().add(QUIET, self, (), request)
        cdef tw_request_t **slot = self.enter(request, None)
        with nogil:
            status = tw_quiet(self.handle, slot)
        return self.leave(status, request)

    def put(self, a, rank, offset=0):
        """Writes to a rank's part. `a` is then free, but the data has arrived only after quiet."""
        self._copy(True, source(a, None), rank, offset, None)

    def put_async(self, a, rank, offset=0):
        return self._copy(True, source(a, None), rank, offset, new_request())

    def get(self, out, rank, offset=0):
        """Fills `out` from a rank's part."""
        self._copy(False, target(out, None), rank, offset, None)

    def get_async(self, out, rank, offset=0):
        return self._copy(False, target(out, None), rank, offset, new_request())

    def put_signal(self, a, rank, offset=0, *, signal_offset, value=1, op="add"):
        """A put, and then an "add" or a "set" of an aligned uint64. Who sees that sees the data."""
        self._put_signal(a, rank, offset, signal_offset, value, op, None)

    def put_signal_async(self, a, rank, offset=0, *, signal_offset, value=1, op="add"):
        return self._put_signal(a, rank, offset, signal_offset, value, op, new_request())

    def wait_signal(self, offset, value=1, compare=">="):
        """Waits until this rank's uint64 at `offset` compares so with `value`, and returns it."""
        return self._wait_signal(offset, value, compare, None)

    def wait_signal_async(self, offset, value=1, compare=">="):
        return self._wait_signal(offset, value, compare, new_request())

    def quiet(self):
        """Waits until this rank's earlier puts and signals have arrived."""
        self._quiet(None)

    def quiet_async(self):
        return self._quiet(new_request())

    def atomic(self, op, value, rank, offset=0, *, expected=None, dtype="int64"):
        """Updates an aligned integer of 32 or 64 bits in a rank's part, and returns its old value.

        `op` is "add", "set", "and", "or", "xor", or "compare_set", which needs `expected`.
        """
        cdef tw_atomic_op_t code = choose(ATOMIC_OPS, op, "op")
        cdef Element element = given_element(dtype)
        cdef uint64_t number = word_from(value, element.name), old = 0
        cdef uint64_t wanted = 0 if expected is None else word_from(expected, element.name)
        cdef int peer = self.rank_from(rank)
        cdef size_t word = natural(offset, "offset")

        if (expected is None) == (code == TW_ATOMIC_COMPARE_SET):
            raise ValueError('expected goes with "compare_set", and with no other op')
        self.enter(None, None)
        with nogil:
            status = tw_atomic(code, element.type, number, wanted, &old, peer, word, self.handle)
        self.leave(status, None)
        numbers = WORDS[element.name]
        return (old - numbers.start) % len_of(numbers) + numbers.start
