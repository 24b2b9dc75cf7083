# Included by the top Makefile.am. Only test/fuzz/run builds these, since they need clang.
EXTRA_PROGRAMS += test/fuzz/address test/fuzz/key test/fuzz/settings test/fuzz/sm test/fuzz/tcp \
	test/fuzz/ud
EXTRA_DIST += test/fuzz/dictionary test/fuzz/run

fuzz_support = test/fuzz/support.c test/fuzz/support.h
fuzz_session = $(fuzz_support) test/fuzz/program.c test/fuzz/program.h test/fuzz/session.c \
	test/fuzz/session.h test/fuzz/steps.c
fuzz_device = test/fuzz/device_double.c test/fuzz/device_double.h

fuzz_flags = -fsanitize=fuzzer \
	-Wl,--wrap=getentropy,--wrap=clock_gettime,--wrap=timerfd_settime,--wrap=poll \
	-Wl,--wrap=getpid,--wrap=ucs_host_name,--wrap=ucs_network_id
fuzz_session_flags = $(fuzz_flags) -Wl,--wrap=ucp_pairing_on_offer,--wrap=ucp_listener_on_offer \
	-Wl,--wrap=ucp_on_message
fuzz_device_flags = -Wl,--wrap=ib_domain_open

test_fuzz_address_SOURCES = test/fuzz/address.c $(fuzz_support) $(fuzz_device)
test_fuzz_address_LDFLAGS = $(fuzz_flags) $(fuzz_device_flags)
test_fuzz_address_LDADD = libtagwire.la

test_fuzz_key_SOURCES = test/fuzz/key.c $(fuzz_support)
test_fuzz_key_LDFLAGS = $(fuzz_flags)
test_fuzz_key_LDADD = libtagwire.la

test_fuzz_settings_SOURCES = test/fuzz/settings.c $(fuzz_support)
test_fuzz_settings_LDFLAGS = $(fuzz_flags)
test_fuzz_settings_LDADD = libtagwire.la

test_fuzz_sm_SOURCES = test/fuzz/sm.c $(fuzz_session)
test_fuzz_sm_LDFLAGS = $(fuzz_session_flags)
test_fuzz_sm_LDADD = libtagwire.la

test_fuzz_tcp_SOURCES = test/fuzz/tcp.c $(fuzz_session)
test_fuzz_tcp_LDFLAGS = $(fuzz_session_flags)
test_fuzz_tcp_LDADD = libtagwire.la

test_fuzz_ud_SOURCES = test/fuzz/ud.c $(fuzz_session) $(fuzz_device)
test_fuzz_ud_LDFLAGS = $(fuzz_session_flags) $(fuzz_device_flags)
test_fuzz_ud_LDADD = libtagwire.la
