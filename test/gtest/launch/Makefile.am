# Included by test/Makefile.am.
EXTRA_DIST += test/launchers

if HAVE_GTEST
check_PROGRAMS += test/launch_test
endif
test_launch_test_SOURCES = test/gtest/launch/suite.cc
test_launch_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)
