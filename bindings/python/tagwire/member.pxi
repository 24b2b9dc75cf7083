# The life of a group's handle, which no thread may be using when it is destroyed.

cdef object members = weakref.WeakSet()
cdef object process_with_exit_hook = None


def _close_all():
    for member in list(members):
        member.close()


cdef forget_groups():
    """In a forked child. Even destroying a group there would disturb the parent's."""
    cdef Member member

    for member in list(members):
        member.handle, member.is_inherited = NULL, True
        member.refusal = "the group belongs to the process that this one was forked from"
    members.clear()


@cython.final
cdef class Mapping:
    """The memory of a window, which lasts until the library and every view are done with it."""

    cdef void *start
    cdef size_t length

    def __dealloc__(self):
        if self.start != NULL:
            munmap(self.start, self.length)


cdef class Member:
    cdef tw_group_t *handle
    cdef Options options
    cdef str refusal  # why it takes no calls; None while it does
    cdef bint is_inherited
    cdef int callers  # calls that are in the library. After a close, the last destroys the handle
    cdef object life  # a lock, held until then
    cdef dict mappings  # by the handle of each open window
    cdef readonly int rank
    cdef readonly int size
    cdef object __weakref__

    def __cinit__(self):
        self.refusal, self.mappings = "the group has not started", {}

    def __del__(self):
        self.close()

    cdef int adopt(self, tw_group_t *handle, Options options) except -1:
        global process_with_exit_hook
        if handle == NULL:
            return 0
        self.life = new_lock()
        self.life.acquire()
        self.handle, self.options, self.refusal = handle, options, None
        self.rank, self.size = tw_group_rank(handle), tw_group_size(handle)
        members.add(self)
        if process_with_exit_hook != os.getpid():
            process_with_exit_hook = os.getpid()
            _exit.call_at_exit(_close_all)
        return 0

    cdef inline int require_open(self) except -1:
        if self.refusal is not None:
            raise ValueError(self.refusal)
        return 0

    cdef inline int rank_from(self, value, str name) except -1:
        self.require_open()
        return bounded(value, name, 0, self.size - 1)

    cdef tw_request_t **enter(self, Request request, Buffer one, Buffer other) except? NULL:
        """Nothing may raise between this and `leave`. It gives the call's last argument."""
        if open_batch() is not None:
            raise ValueError("this call cannot be queued; make it outside on_stream")
        if request is not None:
            request.member, request.buffers, request.lock = self, (one, other), new_lock()
        self.require_open()
        self.callers += 1
        return NULL if request is None else &request.handle

    cdef leave(self, ucs_status_t status, Request request):
        failure = failure_of(status)
        self.let_go()
        conclude(failure)
        return request

    cdef int let_go(self) except -1:
        cdef tw_group_t *handle = self.handle

        self.callers -= 1
        if self.refusal is not None and self.callers == 0 and handle != NULL:
            self.handle = NULL
            with nogil:
                status = tw_group_destroy(handle)
            failure = failure_of(status)
            self.mappings.clear()
            self.life.release()
            conclude(failure)
        return 0

    def abort(self, why=None):
        """Breaks the group on every rank, whose errors then give `why`. It never blocks."""
        cdef bytes text = str(why).encode(errors="replace")
        cdef const char *reason = NULL if why is None else <char *>text

        if self.handle != NULL:
            self.callers += 1
            with nogil:
                tw_group_abort(self.handle, reason)
            self.let_go()

    def close(self):
        """Leaves the group. Unfinished calls, of any thread, raise AbortedError.

        A group is also closed by `with`, when it is dropped, and at exit. Its teams live on.
        """
        if self.handle != NULL and self.refusal is None:
            self.refusal = "the group is closed"
            self.callers += 1
            if self.callers > 1:
                self.abort("it was closed during a call")
            self.let_go()
        # A signal handler cannot wait for the call that it has interrupted.
        if self.life is not None and not self.is_inherited:
            if not (handlers_running > 0 and is_main_thread()):
                with self.life:
                    conclude(None)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()

    @property
    def closed(self):
        return self.refusal is not None

    def __repr__(self):
        return f"<tagwire.Group, rank {self.rank} of {self.size}{', closed' * self.closed}>"
