# Included by src/group/Makefile.am.
group_sources += \
	src/group/algorithms/schedule.h
