// The tests that need the verbs headers, as one unit.
#include "ib_addressing_test.cc"
#include "ib_handshake_test.cc"
#include "ib_proof_test.cc"
