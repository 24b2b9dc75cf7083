# Tags, masks, what a probe finds, and the names that dumps show for tags.

cdef uint64_t FULL_MASK = <uint64_t>-1


cdef class UCXXTag:
    cdef readonly uint64_t value

    def __cinit__(self, uint64_t tag):
        self.value = tag

    def __index__(self):
        return self.value

    def __hash__(self):
        return hash(self.value)

    def __eq__(self, other):
        return type(other) is type(self) and other.value == self.value

    def __reduce__(self):
        return type(self), (self.value,)

    def __repr__(self):
        return f"{type(self).__name__}({self.value:#x})"


cdef class UCXXTagMask(UCXXTag):
    pass


UCXXTagMaskFull = UCXXTagMask(FULL_MASK)


cdef inline uint64_t number_of(tag) except? 0:
    return (<UCXXTag>tag).value if isinstance(tag, UCXXTag) else tag


@cython.final
cdef class TagProbeResult:
    cdef UCXWorker _worker
    cdef ucp_recv_desc *_message
    cdef readonly bint matched
    cdef readonly object sender_tag
    cdef readonly object length

    @staticmethod
    cdef TagProbeResult make(
        UCXWorker worker, ucp_recv_desc *message, ucp_tag_recv_info_t *info, bint is_removed
    ):
        cdef TagProbeResult result = TagProbeResult()

        if message != NULL:
            result.matched = True
            result.sender_tag = UCXXTag(info.sender_tag)
            result.length = info.length
            result._message = message if is_removed else NULL
            result._worker = worker
        return result

    @property
    def handle(self):
        """Of a message that the probe removed and that has not been received; else None."""
        return <uintptr_t>self._message or None

    def __bool__(self):
        return self.matched


# A tag is named when its number is computed, and then cached. The worker keeps only its last 4096
# names. So every cache of numbers is emptied after a round of far fewer names than that.
cdef Py_ssize_t NAMES_PER_ROUND = 1024
cdef uint64_t DEFAULT_TAG = 0xD800000000000000
cdef uint64_t FRAMES_TAG = 0xDC00000000000000
cdef uint64_t FRAMES_MASK = 0xFFFFFFFF00000000  # the other bits count messages

cdef object named_worker = None  # a weak reference
cdef object empty_caches = None
cdef dict round_names = {}
cdef dict frames_tags = {}  # by their messages' own tag
cdef uint64_t frames_tag_count = 0


def start_naming_tags(UCXWorker worker not None, on_new_round):
    """Sends later names to this worker. `on_new_round` must forget which tags have been named."""
    global named_worker, empty_caches, frames_tag_count
    named_worker, empty_caches = weakref.ref(worker), on_new_round
    frames_tag_count = int.from_bytes(os.urandom(3), "little")  # so that senders differ
    start_round()


cdef start_round():
    round_names.clear()
    frames_tags.clear()
    if empty_caches is not None:
        empty_caches()
    name_tag(DEFAULT_TAG, b"ucxx")  # tells ucx_doctor how this worker's tags are laid out


cpdef name_tag(uint64_t tag, bytes name, uint64_t mask=FULL_MASK):
    """Has dumps show this UTF-8 text for the tag."""
    cdef UCXWorker worker

    if len(round_names) >= NAMES_PER_ROUND:
        start_round()
    round_names[tag] = name
    worker = None if named_worker is None else named_worker()
    if worker is not None and worker._is_open and worker._process == this_process:
        check(ucpx_worker_name_tag(worker._handle, tag, mask, name))


cdef uint64_t frames_tag(uint64_t head) except 0:
    """The high half of the tag for frames that follow a head with this tag."""
    global frames_tag_count

    tag = frames_tags.get(head)
    if tag is None:
        frames_tag_count += 1
        tag = FRAMES_TAG | (frames_tag_count & 0xFFFFFF) << 32
        # The head's send ends at once, so its own name may be forgotten while the frames wait.
        name_tag(tag, b"%x %b" % (int(head), round_names.get(head, b"")), FRAMES_MASK)
        frames_tags[head] = tag
    return tag
