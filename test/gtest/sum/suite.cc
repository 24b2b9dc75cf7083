// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "buffer_test.cc"
#include "conversion_test.cc"
#include "kernel_test.cc"
#include "mode_test.cc"
#include "nan_test.cc"
#include "operation_test.cc"
