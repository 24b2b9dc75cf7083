# The threads that may run for a worker.

cdef int STOP_CHECK_MILLISECONDS = 500

# The events that the takeover's Python thread has left to the program's own threads.
cdef object postponed = collections.deque()


cdef handle_quiet_events():
    """Handles those that run none of the program's code."""
    cdef event_t event

    while pop_event(&event):
        if event.kind == REQUEST_DONE or (
            event.kind == AM_ARRIVED and not event.status and not postponed
        ):
            handle_event(&event, None)
        else:
            postponed.append((<char *>&event)[:sizeof(event)])


@cython.final
cdef class _Takeover:
    """The library's thread moves the data, and never waits for the GIL. This one follows it."""

    cdef takeover_t _shared
    cdef bint _is_stopping
    cdef object _thread

    def __cinit__(self, UCXWorker worker, wake_program):
        sem_init(&self._shared.has_news, 0, 0)
        check(ucpx_worker_start_takeover(worker._handle, <void *>on_takeover, &self._shared))
        worker._takeover = self  # the library points at it from now on
        thread = threading.Thread(target=self._run, args=(wake_program,), name="ucxx", daemon=True)
        thread.start()
        self._thread = thread

    def _run(self, wake_program):
        while True:
            with nogil:
                sem_wait(&self._shared.has_news)
            if self._is_stopping:
                return
            handle_quiet_events()
            # It may only be asleep, and have missed the event that the takeover took.
            if not self._shared.has_woken_program:
                self._shared.has_woken_program = True
                wake_program()

    cdef stop(self):
        self._is_stopping = True
        sem_post(&self._shared.has_news)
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
