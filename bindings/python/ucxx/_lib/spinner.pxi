# The part of a wait that does not go round the event loop.

# A wait spins first, because going to sleep and waking costs tens of microseconds. Each spin that
# is in vain halves the next, down to none; then only an occasional wait tries again.
cdef double LONGEST_SPIN = 150e-6
cdef double SHORTEST_SPIN = 10e-6
cdef unsigned WAITS_BETWEEN_TRIES = 64


@cython.final
cdef class Spinner:
    """One for each event loop."""

    cdef UCXWorker _worker
    cdef bint _may_spin
    cdef double _patience
    cdef unsigned _waits
    cdef double _yield_at
    cdef long _thread  # of its loop

    def __cinit__(self, UCXWorker worker not None, bint may_spin):
        self._worker = worker
        self._may_spin = may_spin
        self._patience = LONGEST_SPIN

    cdef bint spin(self, UCXRequest request) except -1:
        cdef double patience
        cdef bint has_worked

        self._waits += 1
        patience = LONGEST_SPIN if self._waits % WAITS_BETWEEN_TRIES == 0 else self._patience
        if patience < SHORTEST_SPIN or not self._may_spin:
            return False
        has_worked = self._worker.spin(patience)
        if request._status != UCS_INPROGRESS:
            self._patience = LONGEST_SPIN
        elif not has_worked:
            self._patience /= 2
        return request._status != UCS_INPROGRESS

    cpdef bint settle(self, UCXRequest request) except -1:
        """True if the request has completed, and the loop's other tasks are not due their turn."""
        return (
            self._thread == PyThread_get_thread_ident()
            and (request._status != UCS_INPROGRESS or self.spin(request))
            and seconds_now() < self._yield_at
        )

    def settle_all(self, UCXBufferRequests parts not None):
        """The same for several. Raises the first failure."""
        cdef UCXRequest request

        for request in parts.requests:
            if not self.settle(request):
                return False
            request.check_status()
        return True

    def is_settled(self, UCXBufferRequests parts not None):
        """Whether all have succeeded at once, and so need no wait."""
        cdef UCXRequest request = None

        for request in parts.requests:
            if request._status != UCS_OK:
                return False
        return request is None or self.settle(request)

    def start_turn(self, double seconds):
        """Lets operations that complete at once keep this thread's loop for so long."""
        self._thread = PyThread_get_thread_ident()
        self._yield_at = seconds_now() + seconds
