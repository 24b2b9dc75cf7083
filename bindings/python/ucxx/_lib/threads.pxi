# The threads that may run for a worker.

# The events that the takeover's Python thread has left to the program's own threads.
cdef object postponed = collections.deque()


cdef bint handle_quiet_events() except -1:
    """Handles those that run none of the program's code. True if there are others."""
    cdef event_t event

    while pop_event(&event):
        if event.kind == REQUEST_DONE or (
            event.kind == AM_ARRIVED and not event.status and not postponed
        ):
            handle_event(&event, None)
        else:
            postponed.append((<char *>&event)[:sizeof(event)])
    return len(postponed) > 0


@cython.final
cdef class _Takeover:
    """The library's thread moves the data, and never waits for the GIL. This one follows it."""

    cdef sem_t _has_events
    cdef bint _is_stopping
    cdef object _thread

    def __cinit__(self, UCXWorker worker, wake_program):
        sem_init(&self._has_events, 0, 0)
        check(ucpx_worker_start_takeover(worker._handle, <void *>on_takeover, &self._has_events))
        worker._takeover = self  # the library points at it from now on
        thread = threading.Thread(target=self._run, args=(wake_program,), name="ucxx", daemon=True)
        thread.start()
        self._thread = thread

    def _run(self, wake_program):
        while not self._is_stopping:
            if handle_quiet_events():
                wake_program()
            with nogil:
                sem_wait(&self._has_events)

    cdef stop(self):
        self._is_stopping = True
        sem_post(&self._has_events)
        join_other(self._thread)


cdef join_other(thread):
    if thread is not None and thread is not threading.current_thread():
        thread.join()


def _run_progress(UCXWorker worker, bint is_polling, on_start):
    this_thread = threading.current_thread()
    on_start()
    try:
        while worker._progress_thread is this_thread:
            if is_polling:
                worker.spin(TIME_SLICE)
            else:
                # Another thread's arm may take the signal that was to stop this one.
                worker.progress_worker_event(STOP_CHECK_MILLISECONDS)
    except exceptions.UCXCloseError:
        pass


cdef int STOP_CHECK_MILLISECONDS = 500
