# Included by the top Makefile.am.
if HAVE_GTEST
check_PROGRAMS += test/isolation_test
endif

test_isolation_test_SOURCES = test/gtest/isolation/host.cc test/gtest/isolation/host.h \
	test/gtest/isolation/sockets.cc test/gtest/isolation/sockets.h \
	test/gtest/isolation/container_test.cc test/gtest/isolation/cut_link_test.cc \
	test/gtest/isolation/mismatch_test.cc test/gtest/isolation/network_test.cc \
	test/gtest/isolation/stranger_test.cc
test_isolation_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)
