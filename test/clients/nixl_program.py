"""Two NIXL agents, in two processes: checked writes and reads of blocks, and notifications.

Usage: nixl_program.py [BLOCK_SIZE]...   With sizes, it also prints the median microseconds a block.
"""

import multiprocessing
import os
import sys
import time

import numpy as np

os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")

SIZES = [int(word) for word in sys.argv[1:]]
CHECKED_SIZES = [1, 1000, 16 << 10, 1 << 20]
BATCH_BYTES = 16 << 20
MOST_BLOCKS = 64
TIMED_SECONDS = 0.1
FEWEST_ROUNDS = 7


def block_count(size):
    return max(1, min(MOST_BLOCKS, BATCH_BYTES // size))


def blocks(memory, size):
    """With gaps, or NIXL would merge them."""
    count = block_count(size)
    return memory[: 2 * size * count].reshape(count, 2 * size)[:, :size]


def pattern(size, seed):
    shape = (block_count(size), size)
    return np.random.default_rng(seed).integers(1, 256, shape, np.uint8)


class Side:
    def __init__(self, rank, pipe):
        import nixl_cu12 as nixl

        # A progress thread spins, and in a timed run would take half of the initiator's CPU.
        config = nixl.nixl_agent_config(enable_prog_thread=rank == 1 or not SIZES, backends=["UCX"])
        self.agent = nixl.nixl_agent(f"agent{rank}", config)
        self.memory = np.zeros(2 * max([BATCH_BYTES, *SIZES]), np.uint8)
        self.address = self.memory.ctypes.data
        region = (self.address, self.memory.nbytes, 0, "")
        self.registration = self.agent.register_memory([region], "DRAM")
        pipe.send((self.agent.get_agent_metadata(), self.address))
        metadata, self.peer_address = pipe.recv()
        self.agent.add_remote_agent(metadata)
        self.peer = f"agent{1 - rank}"

    def expect(self, text):
        while not (notes := self.agent.get_new_notifs()):
            time.sleep(0.001)
        assert notes == {self.peer: [text]}, notes

    def prepare(self, operation, size):
        offsets = [2 * size * i for i in range(block_count(size))]
        local, remote = (
            self.agent.get_xfer_descs([(base + offset, size, 0) for offset in offsets], "DRAM")
            for base in (self.address, self.peer_address)
        )
        return self.agent.initialize_xfer(operation, local, remote, self.peer)

    def transfer(self, handle, note=b""):
        state = self.agent.transfer(handle, note)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        assert state == "DONE", state

    def measure(self, operation, size):
        handle = self.prepare(operation, size)
        moments = [time.perf_counter()]
        while moments[-1] - moments[0] < TIMED_SECONDS or len(moments) <= FEWEST_ROUNDS:
            self.transfer(handle)
            moments.append(time.perf_counter())
        seconds = np.median(np.diff(moments)) / block_count(size)
        print(f"{operation.lower()} {size}: {seconds * 1e6:.3f}")
        handle.release()


def initiate(side, pipe):
    for size in SIZES or CHECKED_SIZES:
        own = blocks(side.memory, size)
        write, read = side.prepare("WRITE", size), side.prepare("READ", size)
        own[:] = pattern(size, 1)
        side.transfer(write, b"written")
        side.expect(b"refilled")
        side.transfer(read, b"read")
        assert np.array_equal(own, pattern(size, 2))
        side.expect(b"next")
        write.release()
        read.release()
    for size in SIZES:
        side.measure("WRITE", size)
        side.measure("READ", size)
    pipe.send("done")


def serve(side, pipe):
    for size in SIZES or CHECKED_SIZES:
        own = blocks(side.memory, size)
        side.expect(b"written")
        assert np.array_equal(own, pattern(size, 1))
        assert np.count_nonzero(side.memory) == own.size, "a write went into a gap"
        own[:] = pattern(size, 2)
        side.agent.send_notif(side.peer, b"refilled")
        side.expect(b"read")
        own[:] = 0
        side.agent.send_notif(side.peer, b"next")
    pipe.recv()  # NIXL's progress thread serves the timed transfers


def run(rank, pipe):
    if SIZES:
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-rank]})
    side = Side(rank, pipe)
    (serve if rank else initiate)(side, pipe)
    side.agent.remove_remote_agent(side.peer)
    pipe.send("disconnected")
    pipe.recv()
    side.agent.deregister_memory(side.registration)


if __name__ == "__main__":
    ends = multiprocessing.Pipe()
    target = multiprocessing.Process(target=run, args=(1, ends[1]), daemon=True)
    target.start()
    ends[1].close()
    run(0, ends[0])
    target.join()
    assert target.exitcode == 0
    print("ok", flush=True)
    if SIZES:
        os._exit(0)  # on the wheel's own OpenUCX, a destructor in its libnl crashes
