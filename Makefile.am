AM_CPPFLAGS = -I$(srcdir)/src $(CUDA_CPPFLAGS) -D_GNU_SOURCE -DUCS_SYSTEM_CONFIG_DIR='"$(sysconfdir)/ucx"'
# Paired loads of list links would stall on the single stores that wrote them.
AM_CFLAGS = -std=gnu11 -pthread -fno-semantic-interposition -fno-tree-slp-vectorize $(WARNINGS)
ACLOCAL_AMFLAGS = -I build-aux

public_headers = \
	src/ucs/sys/compiler_def.h src/ucs/type/status.h src/ucs/type/thread_mode.h \
	src/ucs/type/cpu_set.h src/ucs/memory/memory_type.h src/ucs/config/types.h \
	src/ucs/debug/log_def.h src/ucp/api/ucp.h src/ucp/api/ucp_am.h src/ucp/api/ucp_compat.h \
	src/ucp/api/ucp_context.h src/ucp/api/ucp_datatype.h src/ucp/api/ucp_def.h \
	src/ucp/api/ucp_ep.h src/ucp/api/ucp_listener.h src/ucp/api/ucp_memory.h \
	src/ucp/api/ucp_request.h src/ucp/api/ucp_rma.h src/ucp/api/ucp_stream.h \
	src/ucp/api/ucp_tag.h src/ucp/api/ucp_version.h src/ucp/api/ucp_worker.h \
	src/ucp/api/ucpx.h src/ucp/api/device/ucp_host.h src/tagwire/group.h

ucs_sources = \
	src/ucs/config/config.c src/ucs/config/config.h src/ucs/config/load.c \
	src/ucs/config/foreign.c src/ucs/config/foreign.h \
	src/ucs/config/syntax.c src/ucs/config/syntax.h src/ucs/config/trust.c \
	src/ucs/config/trust.h \
	src/ucs/datastruct/hash.c src/ucs/datastruct/hash.h src/ucs/datastruct/id_table.c \
	src/ucs/datastruct/id_table.h src/ucs/datastruct/list.h \
	src/ucs/debug/file.c src/ucs/debug/file.h src/ucs/debug/json.c src/ucs/debug/json.h \
	src/ucs/debug/log.c src/ucs/debug/log.h src/ucs/type/reason.c src/ucs/type/reason.h \
	src/ucs/memory/admission.c src/ucs/memory/admission.h \
	src/ucs/memory/heap.c src/ucs/memory/heap.h \
	src/ucs/memory/page_watch.c src/ucs/memory/page_watch.h src/ucs/memory/rcache.c \
	src/ucs/memory/rcache_index.c src/ucs/memory/rcache_index.h \
	src/ucs/memory/rcache.h src/ucs/memory/slab.c src/ucs/memory/slab.h \
	src/ucs/sys/ascii.h src/ucs/sys/compiler.h src/ucs/sys/cpu.h src/ucs/sys/events.c \
	src/ucs/sys/events.h src/ucs/sys/fork.c src/ucs/sys/library.c src/ucs/sys/openssl.c src/ucs/sys/openssl.h \
	src/ucs/sys/library.h src/ucs/sys/lock.h src/ucs/sys/numa.c \
	src/ucs/sys/process.c src/ucs/sys/process.h src/ucs/sys/spare_fds.c src/ucs/sys/spare_fds.h \
	src/ucs/sys/run_mark.h src/ucs/sys/shm.c src/ucs/sys/shm.h src/ucs/sys/sockaddr.c \
	src/ucs/sys/sockaddr.h src/ucs/sys/sys.c src/ucs/sys/sys.h src/ucs/sys/thread.c \
	src/ucs/sys/thread.h src/ucs/sys/topology.c src/ucs/sys/topology.h \
	src/ucs/sys/unix_socket.c src/ucs/sys/unix_socket.h \
	src/ucs/type/base.h src/ucs/type/status.c

uct_sources = \
	src/uct/acceptor.c src/uct/acceptor.h src/uct/gpu.h src/uct/gpu_work.h \
	src/uct/gpu.c src/uct/network.c src/uct/security.c src/uct/security.h src/uct/network.h src/uct/transports.c \
	src/uct/tls.c src/uct/uct.h \
	src/uct/ib/ib_settings.c src/uct/ib/ib_settings.h \
	src/uct/ib/ud/ud_window.c src/uct/ib/ud/ud_window.h \
	src/uct/self/self.c \
	src/uct/sm/sm.h src/uct/sm/sm_conn.c src/uct/sm/sm_copy.c src/uct/sm/sm_region.c \
	src/uct/sm/sm_greeting.c src/uct/sm/sm_idle.c src/uct/sm/sm_watch.c \
	src/uct/sm/sm_iface.c src/uct/sm/sm_receive.c src/uct/sm/sm_ring.h \
	src/uct/sm/sm_race.h src/uct/sm/sm_relay.c \
	src/uct/sm/sm_send.c src/uct/sm/sm_tuning.h src/uct/sm/sm_wire.h \
	src/uct/tcp/tcp.h src/uct/tcp/tcp_backstop.c src/uct/tcp/tcp_buffers.c \
	src/uct/tcp/tcp_congestion.c \
	src/uct/tcp/tcp_attempt.c src/uct/tcp/tcp_conn.c src/uct/tcp/tcp_devices.c \
	src/uct/tcp/tcp_dial.c src/uct/tcp/tcp_dial.h src/uct/tcp/tcp_iface.c \
	src/uct/tcp/tcp_keepalive.c src/uct/tcp/tcp_port.c src/uct/tcp/tcp_tls.c src/uct/tcp/tcp_tls.h src/uct/tcp/tcp_visit.c src/uct/tcp/tcp_receive.c \
	src/uct/tcp/tcp_routes.c src/uct/tcp/tcp_send.c src/uct/tcp/tcp_settings.c \
	src/uct/tcp/tcp_invitation.c src/uct/tcp/tcp_pace.c src/uct/tcp/tcp_pace.h \
	src/uct/tcp/tcp_rail_secret.c src/uct/tcp/tcp_rails.c src/uct/tcp/tcp_rails.h src/uct/tcp/tcp_stripes.c \
	src/uct/tcp/tcp_wire.h

if HAVE_CUDA
uct_sources += \
	src/uct/cuda/cuda_context.c src/uct/cuda/cuda_driver.c src/uct/cuda/cuda_driver.h \
	src/uct/cuda/cuda_memory.c \
	src/uct/cuda/cuda_copy.c src/uct/cuda/cuda_hold.c src/uct/cuda/cuda_queue.c \
	src/uct/cuda/cuda_watchdog.c \
	src/uct/cuda/cuda_cache.c src/uct/cuda/cuda_gate.c src/uct/cuda/cuda_ipc.h src/uct/cuda/cuda_mapping.c \
	src/uct/cuda/cuda_export.c src/uct/cuda/cuda_import.c
else
uct_sources += src/uct/cuda/cuda_absent.c
endif

if HAVE_VERBS
uct_sources += \
	src/uct/ib/ib.h src/uct/ib/ib_buffers.c src/uct/ib/ib_conn.c src/uct/ib/ib_datagram.c \
	src/uct/ib/ib_domain.c src/uct/ib/ib_gpu.c src/uct/ib/ib_handshake.c src/uct/ib/ib_hub.c \
	src/uct/ib/ib_admission.c src/uct/ib/ib_handshake.h src/uct/ib/ib_memory.c \
	src/uct/ib/ib_proof.c src/uct/ib/ib_proof.h src/uct/ib/ib_routes.c \
	src/uct/ib/ib_port.c src/uct/ib/ib_port.h src/uct/ib/ib_queue.c src/uct/ib/ib_rail.c \
	src/uct/ib/ib_rail.h src/uct/ib/ib_addressing.c \
	src/uct/ib/ib_flow.c src/uct/ib/ib_pacing.c src/uct/ib/ib_qp.c src/uct/ib/ib_window.c \
	src/uct/ib/ib_wire.h \
	src/uct/ib/dc/dc.c \
	src/uct/ib/rc/rc.c src/uct/ib/rc/rc.h src/uct/ib/rc/rc_conn.c src/uct/ib/rc/rc_copy.c \
	src/uct/ib/rc/rc_flow.c src/uct/ib/rc/rc_message.c src/uct/ib/rc/rc_rails.c \
	src/uct/ib/rdmacm/rdmacm.c src/uct/ib/rdmacm/rdmacm.h src/uct/ib/rdmacm/rdmacm_client.c \
	src/uct/ib/rdmacm/rdmacm_socket.c \
	src/uct/ib/ud/ud.c src/uct/ib/ud/ud_sentinel.c src/uct/ib/ud/ud_sentinel.h
else
uct_sources += src/uct/ib/ib_absent.c
endif

ucp_sources = \
	src/ucp/am/am.h src/ucp/am/am_receive.c src/ucp/am/am_send.c src/ucp/api/gpu_support.h \
	src/ucp/compat/compat.h src/ucp/compat/compat_core.c src/ucp/compat/compat_messages.c \
	src/ucp/compat/compat_device.c src/ucp/compat/compat_rma.c \
	src/ucp/core/budget.c src/ucp/core/budget.h src/ucp/core/clock.c src/ucp/core/context.c \
	src/ucp/core/context.h src/ucp/core/datatype.c src/ucp/core/datatype.h \
	src/ucp/core/diag_state.h src/ucp/core/ep.c src/ucp/core/ep.h src/ucp/core/ep_handle.c \
	src/ucp/core/ep_path.h src/ucp/core/ep_state.c src/ucp/core/memory.c src/ucp/core/memory.h \
	src/ucp/core/limits.c src/ucp/core/limits.h src/ucp/core/order.c src/ucp/core/order.h \
	src/ucp/core/message.h src/ucp/core/nvtx.c src/ucp/core/nvtx.h src/ucp/core/path.c \
	src/ucp/core/path.h src/ucp/core/pending.c src/ucp/core/pending.h src/ucp/core/recorder.c \
	src/ucp/core/recorder.h src/ucp/core/region.c src/ucp/core/region.h \
	src/ucp/core/region_export.c src/ucp/core/region_memory.c src/ucp/core/request.c \
	src/ucp/core/request.h src/ucp/core/request_pool.c src/ucp/core/rkey.c src/ucp/core/rkey.h \
	src/ucp/core/section.c src/ucp/core/section.h src/ucp/core/tag_queues.h \
	src/ucp/core/unserved.c src/ucp/core/unserved.h src/ucp/core/wire.h src/ucp/core/worker.c \
	src/ucp/core/worker.h \
	src/ucp/diag/dump.c src/ucp/diag/dump.h src/ucp/diag/dump_file.c \
	src/ucp/diag/dump_server.c src/ucp/diag/dump_unserved.c src/ucp/diag/metrics.c \
	src/ucp/diag/metrics.h src/ucp/diag/monitor.c src/ucp/diag/operations.c \
	src/ucp/diag/operations.h src/ucp/diag/tag_names.c src/ucp/diag/tag_names.h \
	src/ucp/diag/watchdog.c src/ucp/diag/watchdog.h \
	src/ucp/engine/cancel.c src/ucp/engine/close.c src/ucp/engine/close_wait.c \
	src/ucp/engine/config.c src/ucp/engine/context.c src/ucp/engine/context_info.c \
	src/ucp/engine/costs.c src/ucp/engine/create.c src/ucp/engine/dispatch.c \
	src/ucp/engine/end.c src/ucp/engine/engine.h src/ucp/engine/ep_info.c \
	src/ucp/engine/cuda_stream.c src/ucp/engine/group_support.c \
	src/ucp/engine/lanes.c src/ucp/engine/library.c src/ucp/engine/listener.c \
	src/ucp/engine/progress.c src/ucp/engine/select.c src/ucp/engine/select.h \
	src/ucp/engine/select_settings.c src/ucp/engine/takeover.c src/ucp/engine/wakeup.c \
	src/ucp/engine/worker.c \
	src/ucp/gpu/pipeline.c src/ucp/gpu/pipeline.h src/ucp/gpu/pipeline_halt.c \
	src/ucp/gpu/pipeline_receive.c src/ucp/gpu/pipeline_send.c src/ucp/gpu/route.c \
	src/ucp/gpu/route.h src/ucp/gpu/queue.c \
	src/ucp/proto/credit.c src/ucp/proto/credit.h src/ucp/proto/eager.c \
	src/ucp/proto/envelopes.c src/ucp/proto/envelopes.h src/ucp/proto/pacing.c \
	src/ucp/proto/pacing.h src/ucp/proto/permit.c src/ucp/proto/permit.h \
	src/ucp/proto/message.c src/ucp/proto/recall.c src/ucp/proto/receive.c \
	src/ucp/proto/receive.h src/ucp/proto/rendezvous.c src/ucp/proto/rendezvous.h \
	src/ucp/proto/rendezvous_schemes.c src/ucp/proto/send.c src/ucp/proto/send.h \
	src/ucp/proto/send_call.c src/ucp/proto/send_control.c src/ucp/proto/send_piece.c \
	src/ucp/proto/storage.c src/ucp/proto/storage.h \
	src/ucp/proto/stored.c src/ucp/proto/stored.h \
	src/ucp/rma/atomic.c src/ucp/rma/device_atomic.c src/ucp/rma/flush.c \
	src/ucp/rma/gpu_transfer.c src/ucp/rma/rma.h src/ucp/rma/sgl.c \
	src/ucp/rma/target.c src/ucp/rma/transfer.c \
	src/ucp/stream/stream.c src/ucp/stream/stream.h \
	src/ucp/tag/match.c src/ucp/tag/match.h src/ucp/tag/tag.h src/ucp/tag/tag_arrive.c \
	src/ucp/tag/tag_receive.c src/ucp/tag/tag_send.c \
	src/ucp/wireup/address.c src/ucp/wireup/address.h src/ucp/wireup/client.c \
	src/ucp/wireup/client.h src/ucp/wireup/connect.c src/ucp/wireup/liveness.c \
	src/ucp/wireup/pairing.c src/ucp/wireup/report.c src/ucp/wireup/wireup.h

include src/group/Makefile.am

# All the layers with every symbol visible, for ucx_info and for the tests of internals.
noinst_LTLIBRARIES = libtagwire.la
libtagwire_la_SOURCES = $(public_headers) $(ucs_sources) $(uct_sources) $(ucp_sources) \
	$(group_sources)

lib_LTLIBRARIES = libucp.la libucs.la libuct.la libucm.la
libucp_la_SOURCES = src/companions/libucp_log.c
libucp_la_LIBADD = libtagwire.la
libucp_la_LDFLAGS = -Wl,--version-script=$(srcdir)/src/ucp/libucp.map -Wl,-Bsymbolic-functions
EXTRA_libucp_la_DEPENDENCIES = src/ucp/libucp.map
libucs_la_SOURCES = src/companions/libucs.c src/ucs/debug/file.c src/ucs/debug/log.c \
	src/ucs/type/reason.c src/ucs/sys/sys.c src/ucs/type/status.c
libucs_la_LDFLAGS = -Wl,--version-script=$(srcdir)/src/companions/libucs.map
EXTRA_libucs_la_DEPENDENCIES = src/companions/libucs.map
libuct_la_SOURCES = src/companions/libuct.c
libucm_la_SOURCES = src/companions/libucm.c

bin_PROGRAMS = ucx_info ucx_perftest
library_path = $(libdir)/libucp.so.0
ucx_info_SOURCES = tools/ucx_info/ucx_info.c
ucx_info_CPPFLAGS = $(AM_CPPFLAGS) -DLIBRARY_PATH='"$(library_path)"' -DBUILD_FLAGS='"$(BUILD_FLAGS)"'
ucx_info_LDADD = libtagwire.la

# These get configure's folders and findings as flags, whose change make would not notice.
$(libtagwire_la_OBJECTS) $(libucs_la_OBJECTS) $(libuct_la_OBJECTS) $(libucm_la_OBJECTS) \
	$(ucx_info_OBJECTS): config.status

noinst_PROGRAMS = examples/groups examples/hello examples/send_file examples/services
LDADD = libucp.la libucs.la

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = ucx.pc ucx-ucs.pc ucx-uct.pc

dist_man_MANS = man/tagwire_sweep.1 man/ucx_doctor.1 man/ucx_info.1 man/ucx_perftest.1

install-data-local:
	for header in $(public_headers); do \
		target="$(DESTDIR)$(includedir)/$${header#src/}"; \
		$(MKDIR_P) "$${target%/*}" && $(INSTALL_DATA) -C "$(srcdir)/$$header" "$$target" || exit; \
	done

uninstall-local:
	for header in $(public_headers); do rm -f "$(DESTDIR)$(includedir)/$${header#src/}"; done

EXTRA_DIST = \
	.clang-format .clang-tidy CHANGELOG.md MANIFEST.in README.md autogen.sh bindings docs pyproject.toml \
	scripts setup.py src/companions/libucs.map src/ucp/libucp.map
EXTRA_DIST += src/group/sum/kernel.c examples/mpi test/manual test/torch
CLEANFILES = src/group/sum/kernel.ptx src/group/sum/kernel_ptx.c

# What Python and the compiler have left in the folders that are copied whole.
dist-hook:
	find "$(distdir)" \( -name __pycache__ -o -name '*.egg-info' -o -name '*.so' \
		-o -name '*.o' -o -name .deps -o -name .dirstamp -o -path '*/_lib/ucx_info' \
		-o -path '*/_lib/tagwire-run' -o -path '*/_lib/libucp.so.0' \) \
		-prune -exec rm -rf {} +

include cmake/Makefile.am
include test/Makefile.am
include test/doubles/Makefile.am
include test/fuzz/Makefile.am
include tools/tagwire-run/Makefile.am
include tools/tagwire_sweep/Makefile.am
include tools/ucx_doctor/Makefile.am
include tools/ucx_perftest/Makefile.am
