/* Ranges of addresses that fault. A range is never unmapped, and so never becomes host memory. */
#ifndef CUDA_DOUBLE_ADDRESSES_H
#define CUDA_DOUBLE_ADDRESSES_H

#include "driver.h"

size_t page_size(void);
size_t whole_pages(size_t size);

/* The range of as many pages that came back last, or else a new one; 0 if there is none. */
CUdeviceptr take_addresses(size_t size, size_t alignment);
void return_addresses(CUdeviceptr base);

/* Drops the pages that are mapped there. */
void make_inaccessible(void *start, size_t size);

/* Whether the address is in a range, taken or not, or in the page after one. */
bool is_driver_address(CUdeviceptr address);

#endif
