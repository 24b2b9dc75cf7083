// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "container_test.cc"
#include "cut_link_test.cc"
#include "host.cc"
#include "mismatch_test.cc"
#include "network_test.cc"
#include "security_test.cc"
#include "sockets.cc"
#include "stranger_test.cc"
