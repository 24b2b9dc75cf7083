# Included by src/group/Makefile.am.
group_sources += \
	src/group/sum/avx2.c src/group/sum/avx512.c src/group/sum/baseline.c src/group/sum/convert.h \
	src/group/sum/float_mode.h src/group/sum/format.h src/group/sum/isa.h src/group/sum/kernels.h \
	src/group/sum/loops.h src/group/sum/operate.h src/group/sum/pair.h src/group/sum/sum.c \
	src/group/sum/sum.h src/group/sum/types.c src/group/sum/vector.h
group_sources += src/group/sum/kernel.h src/group/sum/kernel_call.c src/group/sum/kernel_call.h

if HAVE_NVCC
nodist_libtagwire_la_SOURCES = src/group/sum/kernel_ptx.c

src/group/sum/kernel_ptx.c: src/group/sum/kernel.c src/group/sum/kernel.h config.status
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	$(NVCC) $(NVCC_FLAGS) -I$(srcdir)/src -o $(@D)/kernel.ptx $(srcdir)/src/group/sum/kernel.c && \
	$(SED) -e 's/["\\]/\\&/g; s/.*/"&\\n"/' -e '1s/^/const char *const tw_kernel_ptx = /' \
		-e '$$s/$$/;/' $(@D)/kernel.ptx >$@
endif
