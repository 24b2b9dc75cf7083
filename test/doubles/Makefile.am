# Included by the top Makefile.am. The doubles are for tests alone, and are never installed.
EXTRA_DIST += test/doubles/.clang-format

if HAVE_VERBS
check_LTLIBRARIES += test/libverbs_double.la
test_libverbs_double_la_SOURCES = \
	test/doubles/cq_srq.c test/doubles/dc.h test/doubles/dc_link.c test/doubles/dc_qp.c \
	test/doubles/dc_socket.c test/doubles/dc_socket.h test/doubles/dci_post.c \
	test/doubles/dci_route.c test/doubles/dct.c test/doubles/device.c test/doubles/ledger.c \
	test/doubles/ledger.h test/doubles/objects.h test/doubles/post.c test/doubles/qp.c \
	test/doubles/real.c test/doubles/real.h test/doubles/support.c test/doubles/support.h \
	test/doubles/gpu_mr.c test/doubles/cuda/dmabuf.h test/doubles/common.c test/doubles/common.h
test_libverbs_double_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
# Without -rpath, libtool would make no shared object of a library that is not installed.
test_libverbs_double_la_LDFLAGS = -module -avoid-version -rpath /nowhere -pthread
test_libverbs_double_la_LIBADD = -libverbs -ldl

if HAVE_GTEST
check_PROGRAMS += test/verbs_double_test
test_verbs_double_test_SOURCES = \
	test/doubles/test_child.h test/doubles/test_node.h test/doubles/verbs_double_test.cc
test_verbs_double_test_LDADD = test/libverbs_double.la -libverbs -lgtest_main $(GTEST_LIBS)
endif
endif

if HAVE_CUDA
check_LTLIBRARIES += test/doubles/cuda/libcuda.la
test_doubles_cuda_libcuda_la_SOURCES = \
	test/doubles/cuda/addresses.c test/doubles/cuda/addresses.h test/doubles/cuda/backing.c \
	test/doubles/cuda/backing.h test/doubles/cuda/context.c test/doubles/cuda/context.h \
	test/doubles/cuda/capture.c test/doubles/cuda/capture.h \
	test/doubles/cuda/copy.c test/doubles/cuda/count.h test/doubles/cuda/device.c \
	test/doubles/cuda/dmabuf.c test/doubles/cuda/dmabuf.h test/doubles/cuda/driver.c \
	test/doubles/cuda/driver.h test/doubles/cuda/errors.c test/doubles/cuda/event.c \
	test/doubles/cuda/ipc.c test/doubles/cuda/memory.c test/doubles/cuda/memory_handle.c \
	test/doubles/cuda/memory_handle.h test/doubles/cuda/object.c test/doubles/cuda/object.h \
	test/doubles/cuda/pointer.c test/doubles/cuda/pool.c test/doubles/cuda/primary.c \
	test/doubles/cuda/queue.c test/doubles/cuda/queue.h test/doubles/cuda/region.c \
	test/doubles/cuda/region.h test/doubles/cuda/stream.c test/doubles/cuda/virtual.c \
	test/doubles/cuda/module.c test/doubles/cuda/stream_memory.c src/group/sum/kernel.c \
	test/doubles/common.c test/doubles/common.h
test_doubles_cuda_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
test_doubles_cuda_libcuda_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
# The threads of its streams outlive a dlclose.
test_doubles_cuda_libcuda_la_LDFLAGS = -version-info 1 -rpath /nowhere -pthread -Wl,-z,nodelete

if HAVE_GTEST
check_PROGRAMS += test/cuda_double_test
test_cuda_double_test_SOURCES = \
	test/doubles/cuda/cuda_double_test.cc test/doubles/cuda/test_fixture.h
test_cuda_double_test_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
test_cuda_double_test_LDADD = test/doubles/cuda/libcuda.la -lgtest_main $(GTEST_LIBS)
if HAVE_VERBS
test_cuda_double_test_SOURCES += test/doubles/cuda/dmabuf_test.cc
test_cuda_double_test_LDADD += test/libverbs_double.la -libverbs
endif
endif
endif
