# Included by src/group/Makefile.am.
group_sources += \
	src/group/sum/avx2.c src/group/sum/avx512.c src/group/sum/baseline.c src/group/sum/convert.h \
	src/group/sum/float_mode.h src/group/sum/format.h src/group/sum/isa.h src/group/sum/kernels.h \
	src/group/sum/loops.h src/group/sum/operate.h src/group/sum/pair.h src/group/sum/sum.c \
	src/group/sum/sum.h src/group/sum/types.c src/group/sum/vector.h
