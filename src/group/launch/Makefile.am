# Included by src/group/Makefile.am.
group_sources += \
	src/group/launch/board.c \
	src/group/launch/board.h \
	src/group/launch/cipher.c \
	src/group/launch/cipher.h \
	src/group/launch/common.c \
	src/group/launch/common.h \
	src/group/launch/desk.c \
	src/group/launch/desk.h \
	src/group/launch/env.c \
	src/group/launch/exchange.c \
	src/group/launch/id.c \
	src/group/launch/launch.h \
	src/group/launch/master.c \
	src/group/launch/meeting.c \
	src/group/launch/meeting.h \
	src/group/launch/pmi.c \
	src/group/launch/pmi_relay.c \
	src/group/launch/pmi_relay.h \
	src/group/launch/pmix.c \
	src/group/launch/roll.c \
	src/group/launch/roll.h \
	src/group/launch/torch_store.c \
	src/group/launch/torch_store.h \
	src/group/launch/visit.c \
	src/group/launch/visit.h \
	src/group/launch/ways.h \
	src/group/launch/wire.c \
	src/group/launch/wire.h
