# Calls that go on in the background, and the thread that finishes those that nobody waits for.

cdef enum Result:
    NOTHING, SENDER, SIGNAL

cdef object new_lock = threading.Lock
cdef str CANCELLED = "an await was cancelled"
cdef str NOT_STARTED = "a queued call starts only when its on_stream block has ended"
cdef bint has_notifier = False


def _notify():
    cdef ended_t *ended
    cdef list requests = []

    while True:
        with nogil:
            ended = take_ended()
        while ended != NULL:
            requests.append(<Request>ended.request)
            Py_DECREF(<Request>ended.request)
            ended = ended.next
        while requests:
            try:
                (<Request>requests.pop()).finish()
            except BaseException:  # a callback's, which must not end the thread
                sys.excepthook(*sys.exc_info())


cdef start_notifier():
    """It is no threading.Thread, because starting one takes locks, which a finalizer may not."""
    global has_notifier
    if not has_notifier:
        _thread.start_new_thread(_notify, ())
        has_notifier = True


cdef forget_notifier():
    global has_notifier
    has_notifier = False
    reset_ended()


def _wake(loop, future, request):
    try:
        loop.call_soon_threadsafe(lambda: future.done() or future.set_result(None))
    except RuntimeError:
        pass  # the loop is closed


# Without the cycle collector, no owner of a buffer is finalized while the library uses it.
@cython.final
@cython.no_gc
cdef class Request:
    """A call that goes on in the background. Leave its buffers alone until it has ended.

    It keeps them alive until then, even if it is dropped. It can be awaited, or made a task. One
    call cannot be withdrawn, so cancelling the await aborts the group, as Ctrl-C in `wait` does,
    and the buffers are then yours again. asyncio.shield stops waiting and lets the call go on.
    """

    cdef tw_request_t *handle  # NULL once it has ended
    cdef object lock  # held by whoever uses the handle, since a wait frees it
    cdef Member member
    cdef object buffers
    cdef object failure
    cdef list callbacks
    cdef ended_t link
    cdef bint is_noted  # in a batch that has yet to make its call
    cdef Result result
    cdef int sender
    cdef uint64_t signal

    def __init__(self):
        raise TypeError("requests come from calls such as Group.all_reduce_async")

    @classmethod
    def __class_getitem__(cls, result):
        return types.GenericAlias(cls, result)

    def __del__(self):
        if self.handle != NULL and not self.member.is_inherited and not self.poll():
            self.watch()

    cdef int finish(self) except -1:
        """Blocks until it has ended."""
        with self.lock:
            if self.handle == NULL:
                return 0
            with nogil:
                status = tw_request_wait(self.handle)
            self.handle, self.failure = NULL, failure_of(status)
        return self.tell_of_end()

    cdef int tell_of_end(self) except -1:
        self.member = self.buffers = None
        callbacks, self.callbacks = self.callbacks, None
        for callback in callbacks or ():
            try:
                callback(self)
            except Exception:
                sys.excepthook(*sys.exc_info())
        return 0

    cdef int end_noting(self, failure) except -1:
        """When its batch has ended. `failure` is for a call that was never made."""
        is_dropped, self.is_noted = self.is_noted and self.handle == NULL, False
        if is_dropped:
            self.failure = failure
            return self.tell_of_end()
        return self.watch()

    cdef bint poll(self) except -1:
        if self.is_noted:
            return False
        # With the lock taken, another thread is waiting, and will finish it.
        if self.handle != NULL and not self.lock.locked():
            if tw_request_test(self.handle) != UCS_INPROGRESS:
                self.finish()
        return self.handle == NULL

    cdef int watch(self) except -1:
        """Hands a reference to the notifier, which finishes the request when it ends."""
        start_notifier()
        if self.handle != NULL and self.link.request == NULL and not self.lock.locked():
            Py_INCREF(self)
            self.link.request = <void *>self
            tw_request_notify(self.handle, add_ended, &self.link)
        return 0

    cdef int give_up(self, str why) except -1:
        cdef Member member = self.member

        if self.is_noted:
            raise ValueError(NOT_STARTED)
        if not self.poll():
            member.abort(why)
        return self.finish()

    cdef int require_own(self) except -1:
        if self.handle != NULL and self.member.is_inherited:
            raise ValueError(self.member.refusal)
        return 0

    def wait(self):
        """Blocks until the call has ended, and returns or raises what its blocking form would."""
        self.require_own()
        if self.is_noted:
            raise ValueError(NOT_STARTED)
        try:
            if self.handle != NULL:
                self.finish()
        except BaseException:  # from a signal handler, while another thread was waiting too
            self.give_up("a wait was interrupted")
            raise
        conclude(self.failure)
        if self.result == SENDER:
            return self.sender
        return self.signal if self.result == SIGNAL else None

    def done(self):
        """Whether the call has ended, well or not."""
        self.require_own()
        return self.poll()

    def add_done_callback(self, callback):
        """Calls `callback(request)` when it has ended, on any thread. That should not block."""
        if self.done():
            callback(self)
        else:
            self.callbacks = [*(self.callbacks or ()), callback]
            self.watch()

    def __await__(self):
        import asyncio

        if self.is_noted:
            raise ValueError(NOT_STARTED)
        if not self.done():
            ended = asyncio.get_running_loop().create_future()
            self.add_done_callback(functools.partial(_wake, ended.get_loop(), ended))
            try:
                yield from ended
            except asyncio.CancelledError:
                self.give_up(CANCELLED)
                raise
        return self.wait()

    # These make it a coroutine, so that it hears of a task that is cancelled before its first step.

    def send(self, value):
        return self.__await__().send(value)

    def throw(self, error, *details):
        self.require_own()
        self.give_up(CANCELLED)
        raise error

    def close(self):
        pass


cdef inline Request new_request():
    return Request.__new__(Request)
