# Included by the top Makefile.am. CMake needs whole paths, which only make can work out.
cmakedir = $(libdir)/cmake/ucx
cmake_DATA = ucx-config.cmake ucx-config-version.cmake
CLEANFILES += $(cmake_DATA)
EXTRA_DIST += cmake/ucx-config.cmake.in cmake/ucx-config-version.cmake.in

fill_in_cmake = sed -e 's|@cmakedir[@]|$(cmakedir)|' -e 's|@includedir[@]|$(includedir)|' \
	-e 's|@libdir[@]|$(libdir)|' -e 's|@API_VERSION[@]|$(API_VERSION)|' $(srcdir)/cmake/$@.in >$@

ucx-config.cmake: cmake/ucx-config.cmake.in Makefile
	$(AM_V_GEN)$(fill_in_cmake)

ucx-config-version.cmake: cmake/ucx-config-version.cmake.in Makefile
	$(AM_V_GEN)$(fill_in_cmake)
