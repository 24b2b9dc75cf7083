// One unit, since GoogleTest's headers take longer to compile than any of these files.
#include "collective_test.cc"
#include "fault_test.cc"
#include "leaving_test.cc"
#include "membership_test.cc"
#include "message_test.cc"
#include "mistake_test.cc"
#include "quorum_test.cc"
#include "window_test.cc"
