// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "config_text_test.cc"
#include "cpu_test.cc"
#include "faulty_peer_test.cc"
#include "forged_key_test.cc"
#include "rcache_test.cc"
#include "topology_test.cc"
#include "transport_test.cc"
#include "ud_window_test.cc"
