# Tags, masks, and what a probe finds.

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
