/* The files that hold device memory, and the ways by which another process gets at them. */
#ifndef CUDA_DOUBLE_BACKING_H
#define CUDA_DOUBLE_BACKING_H

#include "driver.h"

#include <sys/types.h>

/* Good for as long as its process keeps the descriptor open. */
struct backing_name {
    pid_t pid;
    int fd;
    ino_t inode;
};

/* At the end of a file that can be exported, so that its descriptor alone tells what it is. */
struct label {
    enum { LABEL_MEMORY = 0x6d656d6f, LABEL_POOL = 0x706f6f6c } kind;
    CUdevice device;
    size_t size;
};

/* These give a descriptor, or -1. */
int create_backing(size_t size);
int create_labelled_backing(struct label label);
int open_backing(struct backing_name name);
int import_backing(void *os_handle, struct label *label);

struct backing_name name_of_backing(int fd);
CUresult export_backing(int fd, void *os_handle);

#endif
