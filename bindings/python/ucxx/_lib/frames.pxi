# Several buffers, whose sizes the receiver does not know, as one message.
#
# A head goes on the caller's tag. The table of sizes and the small frames are packed together,
# inside the head if they fit. What does not fit, and each large frame, follows on a fresh tag that
# the head names, so that concurrent messages cannot mix. The packed bytes go in pieces too short to
# wait for the receiver. A frame of device memory is never packed.

MAGIC = b"TWF3"  # the digit is the format's version
HEAD = struct.Struct("<4sIQQ")  # magic, frames, packed bytes, the tag of the rest
NOT_FRAMES = "the message did not come from this version's send_multi or send_obj"
SIZES_DISAGREE = "the peer sent frames that do not agree with their sizes"

cdef enum:
    HEAD_ROOM = 8000  # below the default rendezvous threshold
    LONGEST_PACKED = 4096
    ALIGNMENT = 8
    # An entry of the table has the frame's size, above that its order, and then a bit for a device.
    ORDER_SHIFT = 61
    DEVICE_SHIFT = 63

cdef uint64_t SIZE_MASK = (<uint64_t>1 << ORDER_SHIFT) - 1

# The frames of a forced message are received from any sender, so senders must not count alike.
cdef uint64_t rest_count = secrets.randbits(32)


cdef list pieces_of(packed):
    view = memoryview(packed)
    return [view[start : start + HEAD_ROOM] for start in range(0, len(view), HEAD_ROOM)]


cdef inline bint is_packed(uint64_t entry):
    return entry >> DEVICE_SHIFT == 0 and entry & SIZE_MASK <= LONGEST_PACKED


cdef inline bint is_fresh(Array allocated) except -1:
    """No work is queued on memory from the driver, but RMM allocates in a stream's order."""
    return not allocated.cuda or type(allocated.obj) is _cuda_memory.DeviceBuffer


def allocate_bytes(size):
    return numpy.empty(size, numpy.uint8)


cdef class UCXBufferRequests:
    """The requests of one message of several frames."""

    cdef readonly list requests
    cdef Py_ssize_t _finished

    cdef UCXRequest first_unfinished(self):
        """None if all have succeeded. Raises the first failure."""
        cdef UCXRequest request

        while self._finished < len(self.requests):
            request = self.requests[self._finished]
            if request._status == UCS_INPROGRESS:
                return request
            request.check_status()
            self._finished += 1
        return None

    def advance(self):
        """The request to wait for next, or None once the message is whole."""
        return self.first_unfinished()

    def check_error(self):
        self.advance()

    async def wait(self):
        while (request := self.advance()) is not None:
            await future_of(request)

    @property
    def completed(self):
        try:
            return self.advance() is None
        except Exception:
            return True

    @property
    def all_completed(self):
        return self.completed


cdef UCXBufferRequests send_frames(UCXEndpoint endpoint, buffers, uint64_t tag):
    global rest_count
    cdef UCXBufferRequests sends = UCXBufferRequests()
    cdef list entries = [], parts = [], rest = []
    cdef uint64_t entry, rest_tag = 0
    cdef Array array

    for buffer in buffers:
        array = view_of(buffer)
        array.bytes_to_send()
        entry = array._view.len | <uint64_t>array.memory_order() << ORDER_SHIFT
        entry |= <uint64_t>array.is_device_frame() << DEVICE_SHIFT
        entries.append(entry)
        if is_packed(entry):
            parts += array.read(array._view.len), bytes(-array._view.len % <int>ALIGNMENT)
        else:
            rest.append(array)
    packed = b"".join([struct.pack(f"<{len(entries)}Q", *entries), *parts])
    fits = HEAD.size + len(packed) <= HEAD_ROOM
    if not fits:
        rest[:0] = pieces_of(packed)
    if rest:
        rest_count += 1
        rest_tag = frames_tag(tag) | rest_count & ~FRAMES_MASK
    head = HEAD.pack(MAGIC, len(entries), len(packed), rest_tag)
    sends.requests = [endpoint.post(TAG_SEND, head + packed if fits else head, tag)]
    sends.requests += [endpoint.post(TAG_SEND, part, rest_tag) for part in rest]
    return sends


@cython.final
cdef class IncomingFrames(UCXBufferRequests):
    """A message on its way in. Any thread may advance it, and so may one task after another."""

    cdef readonly UCXEndpoint endpoint  # its sender's, once that is known
    cdef bint _is_foreign  # it is forced, and came on another endpoint than the one that asked
    cdef operation_t _operation
    cdef object _lock
    cdef object _error
    cdef object _packed
    cdef tuple _entries
    cdef list _sizes  # that the requests must get
    cdef list _frames
    cdef uint64_t _rest_tag
    cdef object _owner  # the allocator of the frames that are not packed
    cdef UCXRequest _lent  # the receive into a buffer from the program's own allocator
    cdef Py_ssize_t _head_length
    cdef bint _is_unwanted
    cdef readonly Array head
    cdef public object allocate
    cdef readonly Py_ssize_t count
    cdef readonly size_t nbytes  # that it has allocated

    def __cinit__(self, UCXEndpoint endpoint not None, bint is_own, allocate=allocate_bytes):
        self.endpoint = endpoint
        self._operation = OWN_TAG_RECEIVE if is_own else TAG_RECEIVE
        self._lock = threading.RLock()
        self._sizes = []
        self._head_length = self.count = -1
        self.requests = []
        self.head = Array(bytearray(HEAD_ROOM))
        self.allocate = allocate

    cdef expect(self, buffer, size_t size):
        self._sizes.append(size)
        self.requests.append(
            self.endpoint.post(self._operation, buffer, self._rest_tag, FULL_MASK)
        )

    cdef read_head(self):
        cdef UCXWorker worker = self.endpoint._worker

        head = memoryview(self.head.obj)[:self._head_length]
        if len(head) < HEAD.size or head[:len(MAGIC)] != MAGIC:
            raise exceptions.UCXIOError(NOT_FRAMES)
        _, count, packed_size, self._rest_tag = HEAD.unpack_from(head)
        if count > worker.max_frames:
            raise exceptions.over_limit(count, "frames", worker.max_frames, "max_frames")
        worker.require_within_limit(max(0, packed_size - 2 * <int>ALIGNMENT * count))
        if not 8 * count <= packed_size <= (8 + <int>LONGEST_PACKED) * count:
            raise exceptions.UCXIOError(SIZES_DISAGREE)
        self.count = count
        self.nbytes = packed_size
        if len(head) == HEAD.size + packed_size:
            self._packed = numpy.frombuffer(bytearray(head[HEAD.size:]), numpy.uint8)
        else:
            self._packed = allocate_bytes(packed_size)
            for piece in pieces_of(self._packed):
                self.expect(piece, len(piece))

    cdef read_table(self):
        cdef size_t packed = 8 * self.count
        cdef uint64_t entry

        self._entries = struct.unpack_from(f"<{self.count}Q", self._packed)
        total = 0
        for entry in self._entries:
            total += <object>(entry & SIZE_MASK)
            packed += (entry & SIZE_MASK) + -entry % ALIGNMENT if is_packed(entry) else 0
        self.endpoint._worker.require_within_limit(total)
        if packed != len(self._packed):
            raise exceptions.UCXIOError(SIZES_DISAGREE)

    cdef new_frame(self, uint64_t entry):
        is_on_device = entry >> DEVICE_SHIFT and self.allocate is allocate_bytes
        return (_cuda_memory.allocate if is_on_device else self.allocate)(entry & SIZE_MASK)

    cdef expect_frames(self):
        cdef size_t start = 8 * self.count, size
        cdef uint64_t entry
        cdef Array array

        self._frames = []
        self._owner = self.allocate
        for entry in self._entries:
            size = entry & SIZE_MASK
            if is_packed(entry):
                self._frames.append(self._packed[start : start + size])
                start += size + -size % ALIGNMENT
                continue
            self._frames.append(self.new_frame(entry))
            self.nbytes += size
            array = Array(self._frames[-1])
            if self.allocate is allocate_bytes and is_fresh(array):
                array._stream = 0
            self.expect(array, size)
            if not self.has_plain_allocator():
                self._lent = self.requests[-1]

    cdef bint has_plain_allocator(self):
        return self.allocate is allocate_bytes or self.allocate is bytearray

    cdef bint is_plain(self):
        """Whether allocating runs none of the program's code, and needs no CUDA context."""
        return self.has_plain_allocator() and max(self._entries, default=0) >> DEVICE_SHIFT == 0

    cdef UCXRequest first_unfinished(self):
        """A message that its sender gave up is absent, and so is one lost on another endpoint."""
        cdef UCXRequest request

        for index in range(self._finished, len(self.requests)):
            request = self.requests[index]
            if request.is_lost:
                self.endpoint.note_peers_close()
                if self._is_foreign or self.endpoint._has_peer_closed:
                    raise error_for(UCS_ERR_NO_MESSAGE, WITHDRAWN)
            if request._status != UCS_OK:
                break
        return UCXBufferRequests.first_unfinished(self)

    cdef UCXRequest step(self, bint may_allocate):
        cdef UCXRequest request

        if self.count < 0:
            self.read_head()
        request = self.first_unfinished()
        if request is None and self._entries is None:
            self.read_table()
        if request is None and self._frames is None and (may_allocate or self.is_plain()):
            self.expect_frames()
            request = self.first_unfinished()
        if request is None and [part.length for part in self.requests] != self._sizes:
            raise exceptions.UCXIOError(SIZES_DISAGREE)
        return request

    def advance(self, bint may_allocate=True):
        with self._lock:
            if self._error is not None:
                raise self._error
            try:
                return self.step(may_allocate)
            except BaseException as error:
                self._error = error
                raise

    cdef follow(self, uintptr_t handle):
        """The rest is received from the head's sender, so that the sender's end ends the wait."""
        cdef UCXEndpoint sender = look_up(self.endpoint._worker._endpoints, handle)

        self._is_foreign = sender is not self.endpoint
        if sender is not None:
            self.endpoint, self._operation = sender, OWN_TAG_RECEIVE

    def awaited(self):
        """The request that a reader would now have to wait for, if any."""
        try:
            return self.advance(False) if self._head_length >= 0 else None
        except Exception:
            return None

    def on_head(self, UCXRequest head):
        """Asks for the rest at once, so that it comes while the program is busy."""
        if head._status == UCS_OK:
            if self._operation == TAG_RECEIVE and self._head_length < 0:
                self.follow(head.sender)
            self._head_length = head._info.length
            self._carry_on(head)

    def drain(self, UCXRequest head):
        """Receives the rest, if there is any, for nobody."""
        self.allocate = allocate_bytes
        self._is_unwanted = True
        self.on_head(head)

    def _carry_on(self, _):
        try:
            request = self.advance(self._is_unwanted)
        except Exception:
            return  # `advance` raises it again for the message's reader
        if request is not None and self._frames is None:
            request.add_done_callback(self._carry_on)

    def release_buffer(self):
        """Gives back the buffer that came from the program's allocator. See UCXRequest's."""
        cdef UCXRequest lent = self._lent

        if lent is not None:
            self._owner = None
            if not lent.release_buffer(Array(self._frames[0])):
                return False
            self._lent = None
            self._frames[0] = lent.own_buffer
        return True

    def take_frames(self):
        """Of a whole message, in buffers from `allocate`."""
        cdef list frames = list(self._frames)
        cdef uint64_t entry
        cdef Array array

        for index, entry in enumerate(self._entries):
            owner = allocate_bytes if is_packed(entry) else self._owner
            if owner is not self.allocate:
                frames[index] = self.new_frame(entry)
                array = Array(frames[index])
                if <size_t>array._view.len < entry & SIZE_MASK:
                    raise exceptions.cut_short(entry & SIZE_MASK, array._view.len)
                array.write(self._frames[index])
            if not self.has_plain_allocator():
                Array(frames[index]).require_order(entry >> ORDER_SHIFT & 3)
        return frames


@cython.final
cdef class FramesReceive(UCXBufferRequests):
    """What tag_recv_multi gives."""

    cdef IncomingFrames _frames

    def __cinit__(self, UCXEndpoint endpoint, uint64_t tag, uint64_t mask):
        self._frames = IncomingFrames(endpoint, False)
        self.requests = [endpoint.post(TAG_RECEIVE, self._frames.head, tag, mask)]
        self.requests[0].add_done_callback(self._frames.on_head)

    def advance(self):
        if (head := self.first_unfinished()) is not None:
            return head
        self._frames.on_head(self.requests[0])
        return self._frames.advance()

    @property
    def py_buffers(self):
        if self.advance() is not None:
            raise RuntimeError("the message has not arrived yet")
        return self._frames.take_frames()
