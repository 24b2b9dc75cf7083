/* The keys of regions, and mapping a peer's region where it is a shared memory file. */
#include <uct/sm/sm.h>

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/sys/shm.h>

size_t sm_key_pack(const uct_region_t *region, void *to)
{
    sm_key_t key = {.stamp_address = (uintptr_t)region->stamp, .stamp = *region->stamp};
    struct stat file;

    if (region->fd >= 0 && fstat(region->fd, &file) == 0) {
        key.file_size = region->file_size;
        key.inode = file.st_ino;
        key.fd = region->fd;
    }
    memcpy(to, &key, sizeof(key));
    return sizeof(key);
}

static void map_region(const sm_conn_t *conn, const sm_key_t *packed, uct_key_t *key)
{
    ucs_reason_t reason;

    if (ucs_shm_map_from(conn->pid, (int)packed->fd, packed->inode, packed->file_size,
                         &key->mapping, &reason) == UCS_OK) {
        key->mapping_size = packed->file_size;
    } else {
        ucs_diag("not mapping a region of process %d: %s", conn->pid, reason.text);
    }
}

ucs_status_t sm_key_unpack(uct_conn_t *base, uct_bytes_t packed, size_t length, uct_key_t *key)
{
    sm_key_t fields;

    if (packed.length != sizeof(fields)) {
        return UCS_ERR_INVALID_PARAM;
    }
    memcpy(&fields, packed.data, sizeof(fields));
    *key = (uct_key_t){.stamp = {fields.stamp_address, fields.stamp}};
    if (fields.file_size > length && fields.file_size - length >= sizeof(fields.stamp) &&
        fields.file_size % sizeof(fields.stamp) == 0) {
        map_region(sm_conn_of(base), &fields, key);
    }
    return UCS_OK;
}

void sm_key_release(uct_key_t *key)
{
    if (key->mapping != NULL) {
        munmap(key->mapping, key->mapping_size);
    }
}
