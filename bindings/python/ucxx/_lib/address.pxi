# The addresses of workers and of sockets.

# The library reads the length from the address itself, so a cut one is padded.
cdef size_t ADDRESS_ROOM = 1024


cdef class UCXAddress:
    cdef bytes _bytes
    cdef bytes _padded
    cdef readonly uint64_t worker_uid

    def __cinit__(self, buffer):
        cdef ucp_worker_address_attr_t attr

        self._bytes = bytes(memoryview(buffer))
        self._padded = self._bytes.ljust(ADDRESS_ROOM, b"\xff")
        attr.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID
        check(ucp_worker_address_query(<ucp_address_t *><char *>self._padded, &attr))
        self.worker_uid = attr.worker_uid

    @classmethod
    def create_from_buffer(cls, buffer):
        return cls(buffer)

    @classmethod
    def create_from_worker(cls, UCXWorker worker not None):
        return worker.get_address()

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, <char *>self._bytes, len(self._bytes), True, flags)

    def __reduce__(self):
        return UCXAddress, (self._bytes,)

    def __bytes__(self):
        return self._bytes

    def __hash__(self):
        return hash(self._bytes)

    def __eq__(self, other):
        return isinstance(other, UCXAddress) and self._bytes == bytes(other)

    @property
    def length(self):
        return len(self._bytes)

    @property
    def address(self):
        return <uintptr_t><char *>self._bytes


cdef bytes pack_socket_address(str host, port):
    if isinstance(port, str):
        raise TypeError(f"the port must be a number, and not the text {port!r}")
    if not 0 <= port <= 0xFFFF:
        raise ValueError(f"{port} is not a port")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # IPv4 first, which is what listeners use where they can.
        address = ipaddress.ip_address(min(socket.getaddrinfo(host, None))[4][0])
    if address.version == 4:
        return struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, address.packed)
    scope = socket.getaddrinfo(host, port, socket.AF_INET6)[0][4][3] if address.scope_id else 0
    big_endian_part = struct.pack("!H4x16s", port, address.packed)
    return struct.pack("H22sI", socket.AF_INET6, big_endian_part, scope)


cdef object unpack_socket_address(sockaddr_storage *address):
    cdef bytes raw = (<char *>address)[:sizeof(sockaddr_storage)]
    family, = struct.unpack_from("H", raw)

    if family == socket.AF_UNSPEC:
        return None
    host = socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24])
    return host, int.from_bytes(raw[2:4], "big")
