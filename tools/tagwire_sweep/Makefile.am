# Included by the top Makefile.am.
bin_PROGRAMS += tagwire_sweep
tagwire_sweep_SOURCES = \
	tools/tagwire_sweep/local.c tools/tagwire_sweep/main.c tools/tagwire_sweep/options.c \
	tools/tagwire_sweep/pattern.c tools/tagwire_sweep/row.c tools/tagwire_sweep/sweep.h
tagwire_sweep_LDADD = libucp.la libucs.la -lm
