# Included by the top Makefile.am.
ucx_perftest_SOURCES = \
	tools/ucx_perftest/calibrate.c tools/ucx_perftest/loops.c tools/ucx_perftest/main.c \
	tools/ucx_perftest/memory.c tools/ucx_perftest/peer.c tools/ucx_perftest/perftest.h \
	tools/ucx_perftest/report.c tools/ucx_perftest/samples.c tools/ucx_perftest/session.c \
	tools/ucx_perftest/socket.c tools/ucx_perftest/support.c tools/ucx_perftest/tests.c \
	tools/ucx_perftest/variants.c
ucx_perftest_LDADD = libucp.la libucs.la
