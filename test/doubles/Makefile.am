# Included by the top Makefile.am. The verbs double is for tests alone, and is never installed.
if HAVE_VERBS
check_LTLIBRARIES += test/libverbs_double.la
test_libverbs_double_la_SOURCES = \
	test/doubles/cq_srq.c test/doubles/dc.h test/doubles/dc_link.c test/doubles/dc_qp.c \
	test/doubles/dc_socket.c test/doubles/dc_socket.h test/doubles/dci_post.c \
	test/doubles/dci_route.c test/doubles/dct.c test/doubles/device.c test/doubles/ledger.c \
	test/doubles/ledger.h test/doubles/objects.h test/doubles/post.c test/doubles/qp.c \
	test/doubles/real.c test/doubles/real.h test/doubles/support.c test/doubles/support.h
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
