/* The local sockets on which DCIs find DCTs. A forked child keeps none of them open. */
#ifndef VERBS_DOUBLE_DC_SOCKET_H
#define VERBS_DOUBLE_DC_SOCKET_H

#include <stdint.h>

/* Each returns a socket, or -1: the number is taken, nobody has it, or nobody is calling. */
int dc_socket_listen(uint32_t dct_number);
int dc_socket_call(uint32_t dct_number);
int dc_socket_accept(int listener);

void dc_socket_close(int fd);

#endif
