# Included by test/Makefile.am.
if HAVE_GTEST
check_PROGRAMS += test/group_test
endif
test_group_test_SOURCES = test/gtest/group/suite.cc
test_group_test_LDADD = test/libfixture.a libucp.la libucs.la $(GTEST_LIBS)
