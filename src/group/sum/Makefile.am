# Included by src/group/Makefile.am.
group_sources += \
	src/group/sum/sum.c src/group/sum/sum.h src/group/sum/types.c
