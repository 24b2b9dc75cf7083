# Included by the top Makefile.am. `make check` only builds the tests; scripts/test runs them.
check_LTLIBRARIES =
check_PROGRAMS =
if HAVE_GTEST
check_LIBRARIES = test/libfixture.a
check_PROGRAMS += test/api_test test/internal_test
endif

EXTRA_DIST += test/abi test/bench test/clients test/doctor test/guest test/install test/tools

AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS) -Wno-missing-field-initializers $(GTEST_CFLAGS)

test_libfixture_a_SOURCES = test/gtest/main.cc test/gtest/support.h \
	test/gtest/api/fixture.cc test/gtest/api/fixture.h test/gtest/api/guest.h \
	test/gtest/api/process.h test/gtest/api/region.h

test_api_test_SOURCES = test/gtest/api/am_test.cc \
	test/gtest/api/endpoint_test.cc test/gtest/api/listener_test.cc test/gtest/api/process_test.cc \
	test/gtest/api/request_test.cc test/gtest/api/rma_test.cc test/gtest/api/settings_test.cc \
	test/gtest/api/setup_test.cc test/gtest/api/stream_test.cc test/gtest/api/tag_test.cc \
	test/gtest/api/thread_test.cc test/gtest/api/fabric_test.cc test/gtest/api/verbs_test.cc \
	test/gtest/api/pressure_test.cc test/gtest/api/crowd_test.cc test/gtest/api/bad_input_test.cc \
	test/gtest/api/older_calls_test.cc test/gtest/api/pace_test.cc
test_api_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)

test_internal_test_SOURCES = test/gtest/internal/transport_test.cc test/gtest/internal/cpu_test.cc \
	test/gtest/internal/faulty_peer.c test/gtest/internal/faulty_peer.h \
	test/gtest/internal/faulty_peer_test.cc test/gtest/internal/forged_key_test.cc \
	test/gtest/internal/config_text_test.cc test/gtest/internal/rcache_test.cc \
	test/gtest/internal/topology_test.cc test/gtest/internal/ud_window_test.cc
if HAVE_VERBS
test_internal_test_SOURCES += test/gtest/internal/ib_addressing_test.cc
endif
test_internal_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)

if HAVE_GTEST
if HAVE_CUDA
check_PROGRAMS += test/gpu_test
endif
endif
test_gpu_test_SOURCES = test/gtest/gpu/driver_test.cc test/gtest/gpu/gpu.h \
	test/gtest/gpu/route_test.cc test/gtest/gpu/transfer_test.cc
test_gpu_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)

if HAVE_GTEST
check_PROGRAMS += test/diag_test
endif
test_diag_test_SOURCES = test/gtest/diag/diag.h test/gtest/diag/dump_test.cc \
	test/gtest/diag/monitor_test.cc test/gtest/diag/nvtx_test.cc test/gtest/diag/output_test.cc
test_diag_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)
# The program is its own stand-in for a profiler, so NVTX must find it.
test_diag_test_LDFLAGS = -export-dynamic

# What ThreadSanitizer runs, so that its build need not compile every suite.
EXTRA_PROGRAMS = test/threads_test
test_threads_test_SOURCES = test/gtest/api/thread_test.cc test/gtest/diag/monitor_test.cc
test_threads_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)
