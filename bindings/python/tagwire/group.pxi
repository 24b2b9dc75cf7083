# A group's calls. Each has one body, which blocks if its request is None.

# The reductions come first.
cdef enum Call:
    ALL_REDUCE, REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, BROADCAST, GATHER, SCATTER


@cython.final
cdef class Group(Member):
    """Group(unique_id, rank, size, *, timeout=None, check_nan=False, settings=None)

    Processes that make collective calls together, all in the same order. Starting returns once
    every rank has joined. `timeout` is the seconds that a call may wait, `check_nan` makes a NaN
    in an input an error, and `settings` has the library's settings, without "UCX_".

    An array is any host or CUDA memory that is contiguous in C's order: one with the buffer
    protocol, DLPack or __cuda_array_interface__, or a Buffer. `dtype` names the type of elements
    that an array holds as bytes, or as integers in place of "bfloat16", "float8_e4m3" or
    "float8_e5m2". It converts nothing.

    `op` is "sum", "prod", "min", "max", "avg", or for integers "and", "or" or "xor".

    Each call that ends in `_async` returns a Request. When a call has raised, its arrays are
    yours again. After a GroupError, those that it writes to may hold anything.
    """

    def __init__(self, unique_id, rank, size, *, timeout=None, check_nan=False, settings=None):
        cdef int count = bounded(size, "size", 1, TW_MAX_RANKS)
        cdef int own = bounded(rank, "rank", 0, count - 1)

        if self.life is not None:
            raise TypeError("a group starts only once")
        self.start(unique_id, own, count, Options(timeout, check_nan, settings))

    cdef start(self, unique_id, int rank, int size, Options options):
        cdef tw_unique_id_t parsed
        cdef tw_group_t *handle = NULL

        read_id(unique_id, &parsed)
        with nogil:
            status = tw_group_from_id(&parsed, rank, size, &options.values, &handle)
        return self.take(failure_of(status), handle, options)

    cdef take(self, failure, tw_group_t *handle, Options options):
        self.adopt(handle if failure is None else NULL, options)
        conclude(failure)
        return self

    @staticmethod
    def join(unique_id, *, timeout=None, check_nan=False, settings=None):
        """Takes a free rank: as a newcomer to a group that grows, or in one that starts."""
        return new_group().start(unique_id, TW_ANY_RANK, 0, Options(timeout, check_nan, settings))

    @staticmethod
    def from_env(*, timeout=None, check_nan=False, settings=None):
        """Starts under mpiexec, mpirun, srun or torchrun.

        Without those it needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
        """
        cdef Options options = Options(timeout, check_nan, settings)
        cdef Group group = new_group()
        cdef tw_group_t *handle = NULL

        with nogil:
            status = tw_group_from_env(&options.values, &handle)
        return group.take(failure_of(status), handle, options)

    @staticmethod
    def from_exchange(exchange, rank, size, *, timeout=None, check_nan=False, settings=None):
        """Starts through the caller's own way to swap a few bytes.

        That is a function which takes this rank's bytes and returns a list of every rank's, such
        as mpi4py's `comm.allgather`. Or it is a store with `set(key, bytes)` and a `get(key)` that
        waits, such as PyTorch's. Give each group a store, or a prefix, of its own.
        """
        cdef int count = bounded(size, "size", 1, TW_MAX_RANKS)
        cdef int own = bounded(rank, "rank", 0, count - 1)
        cdef Exchange way = Exchange(exchange, count)
        cdef Options options = Options(timeout, check_nan, settings)
        cdef Group group = new_group()
        cdef tw_group_t *handle = NULL

        with nogil:
            status = tw_group_from_exchange(&way.calls, own, count, &options.values, &handle)
        if way.error is not None:
            conclude(None)
            raise way.error
        return group.take(failure_of(status), handle, options)

    cdef derive(self, ucs_status_t status, tw_group_t *handle):
        try:
            failure = failure_of(status)
            group = new_group().take(failure, handle, self.options)
        finally:
            self.let_go()
        return None if handle == NULL else group

    def split(self, color, key=0):
        """Collective. Ranks of one color form a team, ordered by key. A color of None gets None."""
        cdef int own = TW_NO_COLOR if color is None else bounded(color, "color", 0, INT_MAX)
        cdef int place = bounded(key, "key", INT_MIN, INT_MAX)
        cdef tw_group_t *team = NULL

        self.enter(None, None, None)
        with nogil:
            status = tw_group_split(self.handle, own, place, &team)
        return self.derive(status, team)

    def shrink(self, exclude=()):
        """Returns a group of the ranks that call this, in their old order, even after an error.

        It leaves out those that have died or left, that any caller excludes, or that do not call
        within the time-out. If a rank dies meanwhile, the new group may need shrinking in turn.
        RankFailedError names ranks that do not answer, if they are enough to go on by themselves.
        """
        cdef bytes packed = array.array(
            "i", [self.rank_from(rank, "an excluded rank") for rank in exclude]
        ).tobytes()
        cdef const int *excluded = <const int *><char *>packed
        cdef int count = len(packed) // sizeof(int)
        cdef tw_group_t *smaller = NULL

        self.enter(None, None, None)
        with nogil:
            status = tw_group_shrink(self.handle, excluded, count, &smaller)
        return self.derive(status, smaller)

    def grow(self, unique_id, newcomers):
        """Collective. Returns a group with that many more ranks, which call Group.join(unique_id).

        Members keep their ranks. Only rank 0 needs the id, and the others may pass None.
        """
        cdef int count = bounded(newcomers, "newcomers", 0, TW_MAX_RANKS)
        cdef tw_unique_id_t parsed
        cdef tw_group_t *larger = NULL

        read_id(unique_id if self.rank == 0 else bytes(sizeof(parsed)), &parsed)
        self.enter(None, None, None)
        with nogil:
            status = tw_group_grow(self.handle, &parsed, count, &larger)
        return self.derive(status, larger)

    @property
    def former_ranks(self):
        """Each member's rank in the group that this one came from; None for a newcomer."""
        self.require_open()
        ranks = [tw_group_former_rank(self.handle, rank) for rank in range(self.size)]
        return [None if rank < 0 else rank for rank in ranks]

    @property
    def hosts(self):
        """The number of each member's host, from 0. Ranks on one host share memory."""
        self.require_open()
        return [tw_group_host(self.handle, rank) for rank in range(self.size)]

    def set_timeout(self, timeout):
        """The seconds that each later call may wait; math.inf for no limit."""
        cdef double limit = seconds(timeout)

        self.enter(None, None, None)
        with nogil:
            status = tw_group_set_timeout(self.handle, limit)
        self.leave(status, None)

    def check(self):
        """Raises the error that has broken the group, if any has. It waits for no call."""
        self.require_open()
        self.callers += 1
        with nogil:
            status = tw_group_status(self.handle)
        self.leave(status, None)

    def on_stream(self, stream):
        """For `with`: queues this thread's calls on a CUDA stream, together, as the block ends.

        They start when the stream's earlier work is done, and later work waits until they have all
        ended, well or not. None blocks, so `recv` and `wait_signal` return None, and errors come
        from `check`, a request or a later block. After an exception in the block, no call is made.
        """
        return new_batch(self, stream)

    def dump(self, path=None):
        """Saves the group's state and last calls for ucx_doctor, even if it is broken.

        The default is UCX_DUMP_FILE. In the path, %h is the host and %p the process id.
        """
        cdef bytes encoded = b"" if path is None else os.fsencode(path)
        cdef const char *name = NULL if path is None else <char *>encoded

        if b"\0" in encoded:
            raise ValueError("the path has a NUL character")
        self.enter(None, None, None)
        with nogil:
            status = tw_group_dump(self.handle, name)
        try:
            self.leave(status, None)
        except _errors.GroupError as error:  # which would say that the group is broken
            raise OSError(str(error)) from None

    def window(self, nbytes):
        """Collective. Allocates that many zeroed bytes on every rank, which all can access."""
        return create_window(self, natural(nbytes, "nbytes"))

    cdef collect(self, Call call, Buffer out, Buffer a, op, int root, Request request):
        """Makes a collective call whose blocks are all as long as the shorter array."""
        cdef Buffer block = a if out is None or (a is not None and a.nbytes < out.nbytes) else out
        cdef tw_op_t code = block.element.op(op) if call <= REDUCE_SCATTER else TW_SUM
        cdef tw_type_t kind = block.element.type
        cdef size_t count = block.count() // (self.size if call == ALL_TO_ALL else 1)
        cdef void *send = NULL if a is None else a.address
        cdef void *receive = NULL if out is None else out.address

        if open_batch() is not None:
            return open_batch().add(COLLECT, self, (call, out, a, op, root), request)
        cdef tw_request_t **slot = self.enter(request, out, a)
        cdef tw_group_t *group = self.handle
        with nogil:
            if call == ALL_REDUCE:
                status = tw_all_reduce(send, receive, count, kind, code, group, slot)
            elif call == REDUCE:
                status = tw_reduce(send, receive, count, kind, code, root, group, slot)
            elif call == REDUCE_SCATTER:
                status = tw_reduce_scatter(send, receive, count, kind, code, group, slot)
            elif call == ALL_GATHER:
                status = tw_all_gather(send, receive, count, kind, group, slot)
            elif call == ALL_TO_ALL:
                status = tw_all_to_all(send, receive, count, kind, group, slot)
            elif call == BROADCAST:
                status = tw_broadcast(send, receive, count, kind, root, group, slot)
            elif call == GATHER:
                status = tw_gather(send, receive, count, kind, root, group, slot)
            else:
                status = tw_scatter(send, receive, count, kind, root, group, slot)
        return self.leave(status, request)

    cdef _all_reduce(self, a, op, dtype, Request request):
        cdef Buffer both = target(a, dtype)

        return self.collect(ALL_REDUCE, both, both, op, 0, request)

    cdef _reduce(self, a, op, root, dtype, Request request):
        cdef int rank = self.rank_from(root, "root")
        cdef Buffer own = target(a, dtype) if rank == self.rank else source(a, dtype)

        return self.collect(REDUCE, own if rank == self.rank else None, own, op, rank, request)

    cdef _broadcast(self, a, root, dtype, Request request):
        cdef int rank = self.rank_from(root, "root")
        cdef Buffer both = source(a, dtype) if rank == self.rank else target(a, dtype)

        return self.collect(BROADCAST, both, both, None, rank, request)

    cdef _gather(self, Call call, out, a, root, dtype, Request request):
        cdef int rank = self.rank_from(root, "root")
        cdef Buffer whole = None, block = source(a, dtype)

        if call == ALL_GATHER or rank == self.rank:
            whole = target(out, dtype)
            require_same_type(whole, block)
            require_blocks(whole, "out", self.size, block)
        return self.collect(call, whole, block, None, rank, request)

    cdef _scatter(self, Call call, out, a, op, root, dtype, Request request):
        cdef int rank = self.rank_from(root, "root")
        cdef Buffer whole = None, block = target(out, dtype)

        if call == REDUCE_SCATTER or rank == self.rank:
            whole = source(a, dtype)
            require_same_type(block, whole)
            require_blocks(whole, "a", self.size, block)
        return self.collect(call, block, whole, op, rank, request)

    cdef _all_to_all(self, out, a, dtype, Request request):
        cdef Buffer receive = target(out, dtype), send = source(a, dtype)

        self.require_open()
        require_same_type(receive, send)
        require_blocks(receive, "out", 1, send)
        require_even(send, self.size)
        return self.collect(ALL_TO_ALL, receive, send, None, 0, request)

    cdef _uneven(self, Call call, out, a, out_counts, counts, dtype, Request request):
        cdef Buffer receive = target(out, dtype), send = source(a, dtype)
        cdef bytes incoming, outgoing = b""

        self.require_open()
        require_same_type(receive, send)
        if open_batch() is not None:  # the caller may change its lists meanwhile
            out_counts, counts = [it if it is None else list(it) for it in (out_counts, counts)]
        if call == ALL_TO_ALL:
            incoming = pack_counts(out_counts, "out_counts", receive, self.size)
            outgoing = pack_counts(counts, "counts", send, self.size)
        else:
            incoming = pack_counts(counts, "counts", receive, self.size)
            if (<size_t *><char *>incoming)[self.rank] != send.count():
                raise ValueError(f"counts[{self.rank}] must be the length of a, {send.length()}")
        if open_batch() is not None:
            given = call, receive, send, out_counts, counts
            return open_batch().add(UNEVEN, self, given, request)
        cdef size_t *received = <size_t *><char *>incoming
        cdef size_t *sent = <size_t *><char *>outgoing
        cdef tw_type_t kind = send.element.type
        cdef tw_request_t **slot = self.enter(request, receive, send)
        with nogil:
            if call == ALL_TO_ALL:
                status = tw_all_to_all_v(
                    send.address, sent, receive.address, received, kind, self.handle, slot
                )
            else:
                status = tw_all_gather_v(
                    send.address, receive.address, received, kind, self.handle, slot
                )
        return self.leave(status, request)

    cdef _barrier(self, Request request):
        if open_batch() is not None:
            return open_batch().add(BARRIER, self, (), request)
        cdef tw_request_t **slot = self.enter(request, None, None)
        with nogil:
            status = tw_barrier(self.handle, slot)
        return self.leave(status, request)

    cdef _send(self, a, rank, tag, dtype, Request request):
        cdef Buffer send = source(a, dtype)
        cdef size_t count = send.count()
        cdef tw_type_t kind = send.element.type
        cdef int peer = self.rank_from(rank, "rank"), number = bounded(tag, "tag", 0, INT_MAX)

        if open_batch() is not None:
            return open_batch().add(SEND, self, (send, peer, number), request)
        cdef tw_request_t **slot = self.enter(request, send, None)
        with nogil:
            status = tw_send(send.address, count, kind, peer, number, self.handle, slot)
        return self.leave(status, request)

    cdef _recv(self, out, rank, tag, dtype, Request request):
        cdef Buffer receive = target(out, dtype)
        cdef size_t count = receive.count()
        cdef tw_type_t kind = receive.element.type
        cdef int peer = TW_ANY_RANK if rank is None else self.rank_from(rank, "rank")
        cdef int number = bounded(tag, "tag", 0, INT_MAX)
        cdef int *sender = &peer

        if open_batch() is not None:
            return open_batch().add(RECV, self, (receive, rank, number), request)
        if request is not None:
            request.result, request.sender, sender = SENDER, peer, &request.sender
        cdef tw_request_t **slot = self.enter(request, receive, None)
        with nogil:
            if peer == TW_ANY_RANK:
                status = tw_receive_any(
                    receive.address, count, kind, sender, number, self.handle, slot
                )
            else:
                status = tw_receive(receive.address, count, kind, peer, number, self.handle, slot)
        return self.leave(status, request) or peer

    def all_reduce(self, a, op="sum", *, dtype=None):
        """Replaces `a` by the reduction of every rank's."""
        self._all_reduce(a, op, dtype, None)

    def all_reduce_async(self, a, op="sum", *, dtype=None):
        return self._all_reduce(a, op, dtype, new_request())

    def reduce(self, a, op="sum", root=0, *, dtype=None):
        """Replaces the root's `a` by the reduction of every rank's."""
        self._reduce(a, op, root, dtype, None)

    def reduce_async(self, a, op="sum", root=0, *, dtype=None):
        return self._reduce(a, op, root, dtype, new_request())

    def reduce_scatter(self, out, a, op="sum", *, dtype=None):
        """`a` has a block for each rank. `out` gets the reduction of those for this one."""
        self._scatter(REDUCE_SCATTER, out, a, op, 0, dtype, None)

    def reduce_scatter_async(self, out, a, op="sum", *, dtype=None):
        return self._scatter(REDUCE_SCATTER, out, a, op, 0, dtype, new_request())

    def all_gather(self, out, a, *, dtype=None):
        """`out` gets every rank's `a`, end to end. `a` may be this rank's block of `out`."""
        self._gather(ALL_GATHER, out, a, 0, dtype, None)

    def all_gather_async(self, out, a, *, dtype=None):
        return self._gather(ALL_GATHER, out, a, 0, dtype, new_request())

    def all_gather_v(self, out, a, counts, *, dtype=None):
        """As all_gather, where the `a` of rank r has counts[r] elements."""
        self._uneven(ALL_GATHER, out, a, None, counts, dtype, None)

    def all_gather_v_async(self, out, a, counts, *, dtype=None):
        return self._uneven(ALL_GATHER, out, a, None, counts, dtype, new_request())

    def all_to_all(self, out, a, *, dtype=None):
        """Block r of `a` goes to rank r, and block r of `out` comes from it."""
        self._all_to_all(out, a, dtype, None)

    def all_to_all_async(self, out, a, *, dtype=None):
        return self._all_to_all(out, a, dtype, new_request())

    def all_to_all_v(self, out, a, out_counts, counts, *, dtype=None):
        """As all_to_all, with counts[r] elements to rank r, and out_counts[r] from it.

        Counts of None divide their array evenly.
        """
        self._uneven(ALL_TO_ALL, out, a, out_counts, counts, dtype, None)

    def all_to_all_v_async(self, out, a, out_counts, counts, *, dtype=None):
        return self._uneven(ALL_TO_ALL, out, a, out_counts, counts, dtype, new_request())

    def broadcast(self, a, root=0, *, dtype=None):
        """Replaces `a` by the root's."""
        self._broadcast(a, root, dtype, None)

    def broadcast_async(self, a, root=0, *, dtype=None):
        return self._broadcast(a, root, dtype, new_request())

    def gather(self, out, a, root=0, *, dtype=None):
        """The root's `out` gets every rank's `a`, end to end. Elsewhere `out` may be None."""
        self._gather(GATHER, out, a, root, dtype, None)

    def gather_async(self, out, a, root=0, *, dtype=None):
        return self._gather(GATHER, out, a, root, dtype, new_request())

    def scatter(self, out, a, root=0, *, dtype=None):
        """`out` gets this rank's block of the root's `a`. Elsewhere `a` may be None."""
        self._scatter(SCATTER, out, a, None, root, dtype, None)

    def scatter_async(self, out, a, root=0, *, dtype=None):
        return self._scatter(SCATTER, out, a, None, root, dtype, new_request())

    def barrier(self):
        """Returns once every rank has called it."""
        self._barrier(None)

    def barrier_async(self):
        return self._barrier(new_request())

    def send(self, a, rank, tag=0, *, dtype=None):
        """Messages with one tag arrive in order. A long send waits for its receive."""
        self._send(a, rank, tag, dtype, None)

    def send_async(self, a, rank, tag=0, *, dtype=None):
        return self._send(a, rank, tag, dtype, new_request())

    def recv(self, out, rank=None, tag=0, *, dtype=None):
        """Receives as many elements as `out` has, by default from any rank. Returns the sender."""
        return self._recv(out, rank, tag, dtype, None)

    def recv_async(self, out, rank=None, tag=0, *, dtype=None):
        return self._recv(out, rank, tag, dtype, new_request())


cdef inline Group new_group():
    return Group.__new__(Group)
