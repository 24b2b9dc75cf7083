// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "device_sum_test.cc"
#include "driver_test.cc"
#include "group_order_test.cc"
#include "group_test.cc"
#include "mapping_test.cc"
#include "order_test.cc"
#include "route_test.cc"
#include "transfer_test.cc"
