# Included by the top Makefile.am.
group_sources = \
	src/group/api/access.c src/group/api/call.h src/group/api/collectives.c \
	src/group/api/cuda_stream.c src/group/api/life.c src/group/api/membership.c \
	src/group/api/messages.c src/group/api/request.c src/group/api/share.c src/group/api/start.c \
	src/group/api/window.c src/group/core/error.c src/group/core/error.h src/group/core/group.c \
	src/group/core/group.h src/group/core/lock.c src/group/core/lock.h src/group/core/notice.c \
	src/group/core/notice.h src/group/core/recorder.c src/group/core/recorder.h \
	src/group/core/request.c src/group/core/request.h src/group/core/segment.c \
	src/group/core/segment.h src/group/core/signature.c src/group/core/signature.h \
	src/group/core/world.c src/group/core/world.h src/group/core/yield.c src/group/core/yield.h \
	src/group/diag/diag.h src/group/diag/dump.c src/group/diag/owner.c src/group/diag/waits.c \
	src/group/engine/agreement.c src/group/engine/agreement.h src/group/engine/batch.c \
	src/group/engine/batch.h src/group/engine/device.c src/group/engine/device.h \
	src/group/engine/executor.c src/group/engine/executor.h src/group/engine/fault.c \
	src/group/engine/fault.h src/group/engine/planner.c src/group/engine/planner.h \
	src/group/engine/progress.c src/group/engine/progress.h src/group/engine/staging.c \
	src/group/engine/staging.h src/group/engine/stall.c src/group/engine/stall.h \
	src/group/engine/survey.c src/group/engine/survey.h src/group/engine/take_back.c \
	src/group/engine/take_back.h src/group/engine/thread.c \
	src/group/engine/transfer.c src/group/engine/transfer.h src/group/engine/wait.c

include src/group/algorithms/Makefile.am
include src/group/launch/Makefile.am
include src/group/sum/Makefile.am
