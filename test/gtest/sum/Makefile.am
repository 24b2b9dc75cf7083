# Included by test/Makefile.am.
if HAVE_GTEST
check_PROGRAMS += test/sum_test
endif
test_sum_test_SOURCES = test/gtest/sum/suite.cc src/group/sum/kernel.c
test_sum_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)
