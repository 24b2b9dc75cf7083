// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "dump_test.cc"
#include "group_monitor_test.cc"
#include "monitor_test.cc"
#include "nvtx_test.cc"
#include "output_test.cc"
#include "tag_names_test.cc"
#include "unserved_test.cc"
