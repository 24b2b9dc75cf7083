# Included by the top Makefile.am.
group_sources =

include src/group/algorithms/Makefile.am
include src/group/launch/Makefile.am
include src/group/sum/Makefile.am
