# Included by src/group/Makefile.am.
group_sources += \
	src/group/launch/launch.h
