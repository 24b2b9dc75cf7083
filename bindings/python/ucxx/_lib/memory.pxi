# Memory that peers may access, and its keys.

# What the library's own key follows: magic, the memory's order, whether it may be written, its
# address and its length.
KEY_HEAD = struct.Struct("<4sB?QQ")
KEY_MAGIC = b"TWK1"
NOT_A_WORD = "a signal is a word of host memory, at a multiple of 8 bytes"

# The library reads the length from the key itself, so a cut one is padded.
cdef size_t KEY_ROOM = 256


cdef class UCXMemory:
    """It stays exposed, and keeps its buffer alive, until it or its worker is closed.

    Without an array the library allocates `nbytes`, which this then has as its own buffer.
    """

    cdef UCXWorker _worker
    cdef ucp_mem *_handle
    cdef Array _array
    cdef char *_start
    cdef int _views
    cdef readonly bytes key
    cdef readonly size_t nbytes

    def __cinit__(self, UCXWorker worker not None, Array array, bint writable, size_t nbytes=0):
        cdef ucp_mem_attr_t attr
        cdef ucp_mem_map_params_t params
        cdef ucp_memh_pack_params_t packing
        cdef ucs_status_t status
        cdef void *packed
        cdef size_t length

        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH
        params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_FLAGS
        if array is None:
            params.address, params.flags = NULL, UCP_MEM_MAP_ALLOCATE
        else:
            params.address = array.bytes_to_fill() if writable else array.bytes_to_send()
            params.flags, nbytes = 0, array._view.len
        if array is None or not array.cuda:
            params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE
            params.memory_type = UCS_MEMORY_TYPE_HOST
        params.length = self.nbytes = nbytes
        params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ
        if writable:
            params.prot |= UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE
        worker.require_open()
        status = ucp_mem_map(worker.context._handle, &params, &self._handle)
        if status == UCS_OK:
            self._worker, self._array = worker, array
            worker._exposed.add(self)
            packing.field_mask = 0
            status = ucp_memh_pack(self._handle, &packing, &packed, &length)
        if status != UCS_OK:
            self.close()
            check(status)
        attr.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS
        ucp_mem_query(self._handle, &attr)
        self._start = <char *>attr.address
        order = FLAT if array is None else array.memory_order()
        head = KEY_HEAD.pack(KEY_MAGIC, order, writable, <uintptr_t>self._start, nbytes)
        self.key = head + (<char *>packed)[:length]
        ucp_memh_buffer_release(packed, NULL)

    def __getbuffer__(self, Py_buffer *view, int flags):
        self.require_open()
        if self._array is not None:
            raise BufferError("only memory that the library has allocated is a buffer")
        PyBuffer_FillInfo(view, self, self._start, self.nbytes, False, flags)
        self._views += 1

    def __releasebuffer__(self, Py_buffer *view):
        self._views -= 1

    cdef require_open(self):
        if self._handle == NULL:
            raise exceptions.UCXCloseError("this memory is no longer exposed")

    @property
    def buffer(self):
        self.require_open()
        return memoryview(self) if self._array is None else self._array.obj

    def close(self):
        cdef ucp_mem *handle = self._handle

        if self._views > 0:
            raise BufferError("closing would free memory that arrays still use; delete them first")
        self._handle = NULL
        if handle != NULL and self._worker._process == getpid():
            with nogil:
                ucp_mem_unmap(self._worker.context._handle, handle)
            self._worker._exposed.discard(self)
            self._array = None

    @property
    def closed(self):
        return self._handle == NULL

    def read_signal(self, offset=0):
        """The 64-bit word there. What was put before it was signalled can be read afterwards."""
        self.require_open()
        require_range(offset, 8, self.nbytes)
        word = <uintptr_t>self._start + <size_t>operator.index(offset)
        if word % 8 != 0 or (self._array is not None and self._array.cuda):
            raise ValueError(NOT_A_WORD)
        return load_word(<void *><uintptr_t>word)


cdef int require_range(offset, size_t length, size_t room) except -1:
    if length > room or not 0 <= operator.index(offset) <= room - length:
        raise ValueError(f"{length} bytes at offset {offset} are outside the {room} exposed")
    return 0


@cython.final
cdef class _RemoteKey:
    cdef ucp_rkey *_handle
    cdef int _order
    cdef bint _is_writable
    cdef uint64_t _address
    cdef size_t _length

    def __cinit__(self, UCXEndpoint endpoint, bytes key):
        cdef bytes padded = key[KEY_HEAD.size:].ljust(KEY_ROOM, b"\0")

        if len(key) < KEY_HEAD.size or not key.startswith(KEY_MAGIC):
            raise ValueError("that is not the key of memory that this version of ucxx has exposed")
        _, self._order, self._is_writable, self._address, self._length = KEY_HEAD.unpack_from(key)
        endpoint.require_open()
        check(ucp_ep_rkey_unpack(endpoint._handle, <char *>padded, &self._handle), ValueError)

    def __dealloc__(self):
        ucp_rkey_destroy(self._handle)

    cdef uint64_t locate(self, offset, size_t length, bint writes) except? 0:
        if writes and not self._is_writable:
            raise ValueError("that memory was exposed without writable=True")
        require_range(offset, length, self._length)
        return self._address + <uint64_t>operator.index(offset)

    cdef uint64_t locate_word(self, offset) except? 0:
        cdef uint64_t address = self.locate(offset, 8, True)

        if address % 8 != 0:
            raise ValueError(NOT_A_WORD)
        return address


# More keys than this are unpacked again when they are next used.
cdef Py_ssize_t KEYS_KEPT = 1024


cdef _RemoteKey unpack_key(UCXEndpoint endpoint, key):
    cdef bytes packed = key if type(key) is bytes else bytes(memoryview(key))

    found = endpoint._keys.get(packed)
    if found is None:
        if len(endpoint._keys) == KEYS_KEPT:
            endpoint._keys.clear()
        found = endpoint._keys[packed] = _RemoteKey(endpoint, packed)
    return found


cdef uint64_t place_block(_RemoteKey remote, Array array, offset, bint is_put) except? 0:
    array.bytes_to_send() if is_put else array.bytes_to_fill()
    array.require_order(remote._order)
    return remote.locate(offset, array._view.len, is_put)


cdef UCXRequest start_access(UCXEndpoint endpoint, operation_t operation, _RemoteKey remote):
    cdef UCXRequest request = endpoint.request(operation)

    request.attachment = remote  # which must outlive it
    request._key = remote._handle
    return request


cdef UCXBufferRequests access(UCXEndpoint endpoint, operation_t operation, buffers, key, offsets):
    """Checks every block before it moves any."""
    cdef UCXBufferRequests accesses = UCXBufferRequests.__new__(UCXBufferRequests)
    cdef _RemoteKey remote = unpack_key(endpoint, key)
    cdef uint64_t address
    cdef Array array

    if not isinstance(buffers, (list, tuple)):
        array = as_array(buffers)
        address = place_block(remote, array, offsets, operation == PUT)
        accesses.requests = [
            start_access(endpoint, operation, remote).post(array, endpoint._handle, address)
        ]
        return accesses
    if not hasattr(offsets, "__len__"):
        raise TypeError("a list of buffers needs a list of offsets")
    if len(buffers) != len(offsets):
        raise ValueError(f"{len(buffers)} buffers need as many offsets, and not {len(offsets)}")
    arrays = [as_array(buffer) for buffer in buffers]
    addresses = [
        place_block(remote, array, offset, operation == PUT)
        for array, offset in zip(arrays, offsets)
    ]
    accesses.requests = [
        start_access(endpoint, operation, remote).post(array, endpoint._handle, address)
        for array, address in zip(arrays, addresses)
    ]
    return accesses


cdef ucpx_signal_t signal_for(_RemoteKey word, offset, uint64_t value, bint add) except *:
    cdef ucpx_signal_t signal

    signal.op = UCP_ATOMIC_OP_ADD if add else UCP_ATOMIC_OP_SWAP
    signal.value = value
    signal.remote_addr = word.locate_word(offset)
    signal.rkey = word._handle
    return signal


cdef UCXRequest put_with_signal(
    UCXEndpoint endpoint, buffer, key, offset, signal_key, signal_offset, uint64_t value, bint add
):
    cdef _RemoteKey remote = unpack_key(endpoint, key), word = unpack_key(endpoint, signal_key)
    cdef Array array = as_array(buffer)
    cdef uint64_t address = place_block(remote, array, offset, True)
    cdef ucpx_signal_t signal = signal_for(word, signal_offset, value, add)
    cdef UCXRequest request = start_access(endpoint, PUT, remote)

    request.attachment = remote, word
    request._signal = &signal
    return request.post(array, endpoint._handle, address)
