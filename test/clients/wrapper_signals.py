"""How tagwire-run passes signals on. Usage: wrapper_signals.py TAGWIRE_RUN"""

import os
import signal
import subprocess
import sys

# Real-time signals are queued, so a second copy cannot hide. LAST is taken after all the others.
COUNTED, LAST = signal.SIGRTMIN, signal.SIGRTMIN + 1
REPORTER = """
import os, signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while True:
    print(signal.sigwait(wanted), flush=True)
"""


class Job:
    """A wrapper that leads a process group, around a program whose first line is its pid."""

    def __init__(self, source, *before):
        command = [sys.argv[1], *before, sys.executable, "-c", source]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        self.wrapper = subprocess.Popen(command, process_group=0, **pipes)
        self.pid = self.wrapper.pid
        self.program = self.read()

    def read(self):
        return int(self.wrapper.stdout.readline())

    def expect_once(self, send):
        send(self.pid, COUNTED)
        os.kill(self.pid, LAST)
        assert [self.read(), self.read()] == [COUNTED, LAST]

    def end(self):
        self.wrapper.terminate()
        assert self.wrapper.wait() == -signal.SIGTERM


def a_signal_arrives_once_however_it_is_addressed():
    job = Job(REPORTER)
    job.expect_once(os.kill)
    for send in (os.killpg, os.kill, os.killpg):
        job.expect_once(send)
    job.end()


def the_groups_signal_reaches_a_program_that_has_left_the_group():
    job = Job("import os; os.setpgid(0, 0)" + REPORTER)
    job.expect_once(os.kill)
    job.expect_once(os.killpg)
    job.end()


def a_stop_stops_both_until_they_are_continued():
    job = Job(REPORTER)
    job.expect_once(os.kill)
    for stop, send in ((signal.SIGTSTP, os.kill), (signal.SIGSTOP, os.killpg)):
        send(job.pid, stop)
        assert os.WIFSTOPPED(os.waitpid(job.pid, os.WUNTRACED)[1])
        state = ""
        while state != "T":
            with open(f"/proc/{job.program}/stat") as stat:
                state = stat.read().rpartition(")")[2].split()[0]
        os.kill(job.pid, signal.SIGCONT)
        job.expect_once(os.kill)
    job.end()


def a_signal_to_the_programs_parent_goes_to_the_caller():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    job = Job("import os, signal; os.kill(os.getppid(), signal.SIGUSR1)" + REPORTER)
    assert signal.sigwait({signal.SIGUSR1}) == signal.SIGUSR1
    job.end()


def the_caller_sees_the_program_close_its_output():
    job = Job("import os; print(os.getpid(), flush=True); os.close(1); input()")
    assert job.wrapper.stdout.read() == b""
    job.end()


def sigkill_ends_the_program_too():
    job = Job("import os; os.rmdir(os.environ['TAGWIRE_RUN_MARK'])" + REPORTER)
    job.wrapper.kill()
    assert job.wrapper.stdout.read() == b""


a_signal_arrives_once_however_it_is_addressed()
the_groups_signal_reaches_a_program_that_has_left_the_group()
a_stop_stops_both_until_they_are_continued()
a_signal_to_the_programs_parent_goes_to_the_caller()
the_caller_sees_the_program_close_its_output()
sigkill_ends_the_program_too()
