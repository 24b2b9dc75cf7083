# Included by src/group/Makefile.am.
group_sources += \
	src/group/algorithms/binomial_tree.c \
	src/group/algorithms/bruck_all_gather.c \
	src/group/algorithms/bruck_all_to_all.c \
	src/group/algorithms/call.h \
	src/group/algorithms/chain.c \
	src/group/algorithms/choice.c \
	src/group/algorithms/circle.c \
	src/group/algorithms/circle.h \
	src/group/algorithms/cost.h \
	src/group/algorithms/dissemination.c \
	src/group/algorithms/host_broadcast.c \
	src/group/algorithms/host_broadcast.h \
	src/group/algorithms/host_sum.c \
	src/group/algorithms/host_sum.h \
	src/group/algorithms/layout.c \
	src/group/algorithms/leader_all_gather.c \
	src/group/algorithms/leader_all_to_all.c \
	src/group/algorithms/linear.c \
	src/group/algorithms/mapped.c \
	src/group/algorithms/pairwise.c \
	src/group/algorithms/plan.c \
	src/group/algorithms/plan.h \
	src/group/algorithms/post_and_pick.c \
	src/group/algorithms/recursive_doubling.c \
	src/group/algorithms/recursive_halving.c \
	src/group/algorithms/schedule.h \
	src/group/algorithms/slice_exchange.c \
	src/group/algorithms/sliced_sum.c \
	src/group/algorithms/sum_tree.c \
	src/group/algorithms/sum_tree.h \
	src/group/algorithms/tuning.h
