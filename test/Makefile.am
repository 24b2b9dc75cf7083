# Included by the top Makefile.am. `make check` only builds the tests; scripts/test runs them.
check_LTLIBRARIES =
check_PROGRAMS =
if HAVE_GTEST
check_LIBRARIES = test/libfixture.a
check_PROGRAMS += test/api_test test/diag_test test/fault_test test/internal_test test/isolation_test
endif

EXTRA_DIST += test/abi test/bench test/clients test/doctor test/gtest test/guest test/install \
	test/tools

AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS) -Wno-missing-field-initializers $(GTEST_CFLAGS)

test_libfixture_a_SOURCES = test/gtest/shared.cc

test_api_test_SOURCES = test/gtest/api/suite.cc
test_api_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)

test_internal_test_SOURCES = test/gtest/internal/suite.cc test/gtest/cpu_double.c \
	test/gtest/internal/faulty_peer.c
if HAVE_VERBS
test_internal_test_SOURCES += test/gtest/internal/ib_suite.cc test/gtest/internal/ib_relay_double.c
endif
test_internal_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)

if HAVE_GTEST
if HAVE_CUDA
check_PROGRAMS += test/gpu_test
endif
endif
test_gpu_test_SOURCES = test/gtest/gpu/suite.cc
test_gpu_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)

test_diag_test_SOURCES = test/gtest/diag/suite.cc test/gtest/diag/clock_double.c
test_diag_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)
# NVTX must find the program's stand-in for a profiler, and is_tagwire the library's version.
test_diag_test_LDFLAGS = -export-dynamic -Wl,--undefined=ucpx_get_version_string \
	-Wl,--wrap=clock_gettime,--wrap=poll
$(test_diag_test_OBJECTS): config.status

test_fault_test_SOURCES = test/gtest/faults/suite.cc test/gtest/faults/call_double.c \
	test/gtest/cpu_double.c
test_fault_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)
EXTRA_test_fault_test_DEPENDENCIES = libucp.la
# The calls of call_double.c.
test_fault_test_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=strdup \
	-Wl,--wrap=mmap,--wrap=memfd_create,--wrap=ftruncate,--wrap=fopen,--wrap=dup3 \
	-Wl,--wrap=epoll_create1,--wrap=epoll_ctl,--wrap=epoll_wait,--wrap=poll,--wrap=eventfd \
	-Wl,--wrap=timerfd_create,--wrap=getifaddrs,--wrap=socket,--wrap=bind,--wrap=listen \
	-Wl,--wrap=accept4,--wrap=connect,--wrap=send,--wrap=sendmsg,--wrap=recv,--wrap=recvmsg \
	-Wl,--wrap=process_vm_readv,--wrap=process_vm_writev,--wrap=clock_gettime \
	-Wl,--wrap=timerfd_settime,--wrap=sysconf

test_isolation_test_SOURCES = test/gtest/isolation/suite.cc
test_isolation_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)

# What ThreadSanitizer runs, so that its build need not compile every suite.
EXTRA_PROGRAMS = test/threads_test
test_threads_test_SOURCES = test/gtest/api/thread_test.cc test/gtest/diag/monitor_test.cc \
	test/gtest/diag/group_monitor_test.cc test/gtest/diag/clock_double.c
test_threads_test_LDADD = $(test_diag_test_LDADD)
test_threads_test_LDFLAGS = $(test_diag_test_LDFLAGS)

include test/gtest/sum/Makefile.am
include test/gtest/algorithms/Makefile.am
include test/gtest/launch/Makefile.am
include test/gtest/group/Makefile.am
