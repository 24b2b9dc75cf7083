AC_INIT([tagwire], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_MAINTAINER_MODE([enable])
AM_SILENT_RULES([yes])

dnl What pkg-config and CMake report: the version of the API, and not Tagwire's own.
AC_SUBST([API_VERSION], [1.22.0])

dnl Libtool would split such a folder's name, and fail only at the end of the build.
AS_CASE(["$prefix$exec_prefix$libdir"], [*" "*],
        [AC_MSG_ERROR([libtool cannot install in a folder whose path has a space])])

: "${CFLAGS=-O2 -g}" "${CXXFLAGS=-O0 -g}" "${AR_FLAGS=cr}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([assertions], [AS_HELP_STRING([--enable-assertions], [check invariants, for tests])])
AS_IF([test "x$enable_assertions" = xyes], [CPPFLAGS="$CPPFLAGS -DUCS_CHECKS_ASSERTIONS"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])], [],
              [enable_werror=no])
WARNINGS="-Wall -Wextra -Wshadow"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_SEARCH_LIBS([dlopen], [dl])

dnl Only its headers are needed here: the library is opened at run time.
AC_CHECK_DECL([SSL_CTX_new_ex], [], [AC_MSG_ERROR([Tagwire needs the headers of OpenSSL 3 (libssl-dev or openssl-devel)])],
              [#include <openssl/ssl.h>])

dnl OPTIONAL_PART(NAME, WHAT, HEADERS): the libraries themselves are opened at run time.
AC_DEFUN([OPTIONAL_PART], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=DIR@:>@],
            [$2, with headers in DIR/include (default: if they are found)])], [], [with_$1=check])
have_$1=no
AS_CASE([$with_$1], [yes|no|check], [], [CPPFLAGS="$CPPFLAGS -I$with_$1/include"; with_$1=yes])
AS_IF([test "$with_$1" != no], [have_$1=yes; AC_CHECK_HEADERS([$3], [], [have_$1=no])])
AS_IF([test "$with_$1$have_$1" = yesno], [AC_MSG_ERROR([--with-$1 needs $3])])])

OPTIONAL_PART([verbs], [the RDMA transports], [infiniband/verbs.h infiniband/mlx5dv.h rdma/rdma_cma.h])
dnl The newest call in use came with rdma-core 35.
AS_IF([test "$have_verbs" = yes],
      [AC_CHECK_DECL([ibv_is_fork_initialized], [], [have_verbs=no], [#include <infiniband/verbs.h>])])
AS_IF([test "$with_verbs$have_verbs" = yesno], [AC_MSG_ERROR([--with-verbs needs rdma-core 35 or later])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])
OPTIONAL_PART([numa], [placing queues near their device], [numaif.h])

AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda=DIR], [the CUDA toolkit, for DIR/include/cuda.h
            (default: CUDA_HOME, or /usr/local/cuda)])], [], [with_cuda=check])
AS_CASE([$with_cuda], [yes|check], [cuda_home=${CUDA_HOME:-/usr/local/cuda}], [cuda_home=$with_cuda])
have_cuda=no
have_nvtx=no
AS_IF([test "$with_cuda" != no], [
    dnl NVIDIA's Python packages keep NVTX's header in a folder beside cuda.h's.
    CUDA_CPPFLAGS="-isystem $cuda_home/include -isystem $cuda_home/../nvtx/include"
    saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    dnl The newest call in use came with CUDA 12.
    AC_CHECK_DECL([cuCtxGetId], [have_cuda=yes], [], [#include <cuda.h>])
    AC_CHECK_HEADERS([nvtx3/nvToolsExt.h], [have_nvtx=yes])
    CPPFLAGS=$saved_cppflags])
AS_CASE([$have_cuda$with_cuda], [yes*|nono|nocheck], [], [AC_MSG_ERROR([--with-cuda needs cuda.h of CUDA 12 or later])])
AC_SUBST([CUDA_CPPFLAGS])
AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])

AC_ARG_VAR([NVCC], [the CUDA compiler, for sums on the GPU; "no" to sum through the host])
have_nvcc=no
AS_IF([test "$have_cuda" = yes && test "$NVCC" != no], [AC_PATH_PROG([NVCC], [nvcc], [no], [$cuda_home/bin:$PATH])], [NVCC=no])
dnl Drivers compile the PTX of an old GPU for newer ones. Fused operations would round differently.
for arch in 70 75; do
    AS_IF([test "$have_nvcc" = no && test "$NVCC" != no], [
        NVCC_FLAGS="-x cu --ptx --fmad=false -arch=compute_$arch"
        AS_IF([$NVCC $NVCC_FLAGS -o conftest.ptx /dev/null >&AS_MESSAGE_LOG_FD 2>&1], [have_nvcc=yes])])
done
AS_IF([test "$have_nvcc" = yes], [AC_DEFINE([HAVE_NVCC])])
AC_SUBST([NVCC_FLAGS])
AM_CONDITIONAL([HAVE_NVCC], [test "$have_nvcc" = yes])

PKG_CHECK_MODULES([GTEST], [gtest jsoncpp], [have_gtest=yes], [have_gtest=no])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

AC_SUBST([BUILD_FLAGS], ["$CC $CFLAGS"])
AC_CONFIG_FILES([Makefile ucx.pc ucx-ucs.pc ucx-uct.pc])
AC_OUTPUT

dnl SAY_IF_ABSENT(NAME, WHY): for the summary alone, so it comes after every use.
AC_DEFUN([SAY_IF_ABSENT], [AS_IF([test "$have_$1" = no], [have_$1="no ($2)"])])
SAY_IF_ABSENT([verbs], [they need the headers of rdma-core 35 or later])
SAY_IF_ABSENT([cuda], [it needs cuda.h of CUDA 12 or later])
SAY_IF_ABSENT([nvcc], [they need nvcc, and otherwise go through the host])
SAY_IF_ABSENT([nvtx], [it needs nvtx3/nvToolsExt.h of the CUDA toolkit])
SAY_IF_ABSENT([gtest], [they need GoogleTest and JsonCpp])
AC_MSG_NOTICE([Tagwire $PACKAGE_VERSION
  prefix:     $prefix
  compiler:   $BUILD_FLAGS
  sm, tcp:    yes
  rc, dc, ud: $have_verbs
  CUDA:       $have_cuda
  GPU sums:   $have_nvcc
  NVTX:       $have_nvtx
  libnuma:    $have_numa
  tests:      $have_gtest])
