// This folder's tests as one unit, since GoogleTest's headers take longer than most of them.
#include "cipher_test.cc"
#include "env_test.cc"
#include "exchange_test.cc"
#include "id_test.cc"
#include "pmi_test.cc"
