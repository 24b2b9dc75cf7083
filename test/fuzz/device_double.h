/*
 * A test double of an RDMA device with two RoCE ports, which has only datagrams. Every context
 * that opens ud gets it. What the library sends reaches the queue pair that it names, if there is
 * one; the bytes of a receive buffer that a datagram has not filled are poisoned.
 */
#ifndef TEST_FUZZ_DEVICE_DOUBLE_H
#define TEST_FUZZ_DEVICE_DOUBLE_H

#include <uct/uct.h>

enum { DEVICE_DOUBLE_PORTS = 2, DEVICE_DOUBLE_MTU = 1024 };

/* Queue pairs take the lowest free number from 0. With no receive posted, the datagram is lost. */
void device_double_deliver(uint32_t qp_number, uct_bytes_t datagram);

/* If it is set, sees each datagram that the library sends. */
extern void (*device_double_tap)(uint32_t qp_number, uct_bytes_t datagram);

#endif
