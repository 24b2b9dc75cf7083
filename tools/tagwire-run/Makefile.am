# Included by the top Makefile.am.
bin_PROGRAMS += tagwire-run
dist_man_MANS += man/tagwire-run.1
tagwire_run_SOURCES = tools/tagwire-run/environment.c tools/tagwire-run/run.h \
	tools/tagwire-run/signals.c tools/tagwire-run/tagwire-run.c
tagwire_run_CPPFLAGS = $(AM_CPPFLAGS) -DLIBRARY_FOLDER='"$(libdir)"'
tagwire_run_LDADD =

$(tagwire_run_OBJECTS): config.status
