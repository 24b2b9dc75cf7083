// What every suite links, as one unit, since GoogleTest's headers take longer than either file.
#include "api/fixture.cc"
#include "main.cc"
