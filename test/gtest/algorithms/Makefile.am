# Included by test/Makefile.am. The simulator is in C, which is compiled with optimisation.
if HAVE_GTEST
check_PROGRAMS += test/algorithms_test
endif
test_algorithms_test_SOURCES = test/gtest/algorithms/suite.cc test/gtest/algorithms/model.c \
	test/gtest/algorithms/network.c test/gtest/algorithms/simulator.c test/gtest/algorithms/world.c
test_algorithms_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS) -lm
