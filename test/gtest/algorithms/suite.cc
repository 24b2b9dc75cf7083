// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "choice_test.cc"
#include "result_test.cc"
#include "simulator_test.cc"
#include "sweep_test.cc"
