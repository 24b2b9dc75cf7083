AC_INIT([tagwire], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}" "${CXXFLAGS=-O0 -g}" "${AR_FLAGS=cr}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])], [],
              [enable_werror=no])
WARNINGS="-Wall -Wextra -Wshadow"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

PKG_CHECK_MODULES([GTEST], [gtest], [have_gtest=yes], [have_gtest=no])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

AC_SUBST([BUILD_FLAGS], ["$CC $CFLAGS"])
AC_CONFIG_FILES([Makefile ucx.pc])
AC_OUTPUT

AC_MSG_NOTICE([Tagwire $PACKAGE_VERSION
  prefix:     $prefix
  compiler:   $BUILD_FLAGS
  transports: self sm tcp
  tests:      $have_gtest (they need GoogleTest)])
