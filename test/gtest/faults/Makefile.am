# Included by the top Makefile.am.
if HAVE_GTEST
check_PROGRAMS += test/fault_test
endif

test_fault_test_SOURCES = \
	test/gtest/faults/call_double.c test/gtest/faults/call_double.h \
	test/gtest/faults/cancel_test.cc test/gtest/faults/close_test.cc \
	test/gtest/faults/conversation.cc test/gtest/faults/conversation.h \
	test/gtest/faults/fork_test.cc test/gtest/faults/kill_test.cc \
	test/gtest/faults/leftovers.cc test/gtest/faults/leftovers.h \
	test/gtest/faults/listener_test.cc test/gtest/faults/shortage_test.cc \
	test/gtest/faults/signal_test.cc test/gtest/faults/successor_test.cc \
	test/gtest/faults/unload_test.cc test/gtest/faults/kernel_test.cc
test_fault_test_LDADD = test/libfixture.a libtagwire.la $(GTEST_LIBS)
EXTRA_test_fault_test_DEPENDENCIES = libucp.la
# The calls of call_double.c.
test_fault_test_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=strdup \
	-Wl,--wrap=mmap,--wrap=memfd_create,--wrap=ftruncate,--wrap=fopen,--wrap=dup3 \
	-Wl,--wrap=epoll_create1,--wrap=epoll_ctl,--wrap=epoll_wait,--wrap=poll,--wrap=eventfd \
	-Wl,--wrap=timerfd_create,--wrap=getifaddrs,--wrap=socket,--wrap=bind,--wrap=listen \
	-Wl,--wrap=accept4,--wrap=connect,--wrap=send,--wrap=sendmsg,--wrap=recv,--wrap=recvmsg \
	-Wl,--wrap=process_vm_readv,--wrap=process_vm_writev
