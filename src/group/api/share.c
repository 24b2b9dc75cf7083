/* Memory that the ranks of each host share, and the segment that a new group gets that way. */
#include <group/api/call.h>

#include <group/launch/launch.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucs/debug/log.h>
#include <ucs/sys/shm.h>
#include <ucs/sys/sys.h>

/* The leader's file, which the others open through /proc. */
typedef struct {
    int64_t fd;
    uint64_t inode;
} file_t;

ucs_status_t tw_group_lacks_memory(tw_group_t *group)
{
    ucs_status_t status;

    tw_lock(group->world);
    tw_group_give_up(group, UCS_ERR_NO_MEMORY, "has failed: " UCS_OUT_OF_MEMORY);
    status = tw_fault_report(group);
    tw_unlock(group->world);
    return status;
}

static int count_local(const tw_group_t *group, int rank)
{
    const int *start = &group->layout.host_start[group->layout.host_of[rank]];

    return start[1] - start[0];
}

static file_t create(const tw_group_t *group, size_t bytes, void **mapping, ucs_reason_t *reason)
{
    struct stat file = {0};
    int fd = -1;

    if (count_local(group, group->rank) == 1) {
        ucs_map_pages(-1, 0, bytes, mapping, reason);
    } else if (ucs_shm_create("tagwire-group", bytes, &fd, reason) == UCS_OK) {
        fstat(fd, &file);
        ucs_shm_map(fd, bytes, mapping, reason);
    }
    return (file_t){fd, file.st_ino};
}

ucs_status_t tw_share_memory(tw_group_t *group, tw_purpose_t purpose, uint64_t detail, size_t bytes,
                             void **mapping, int *fd, bool *has_failed)
{
    int leader = tw_group_local_rank(group, 0);
    file_t *files = calloc(group->size, sizeof(*files));
    ucs_reason_t reason = {""};
    file_t own = {-1, 0};
    ucs_status_t status;

    *mapping = NULL;
    *fd = -1;
    if (files == NULL) {
        return tw_group_lacks_memory(group);
    }
    if (leader == group->rank) {
        own = create(group, bytes, mapping, &reason);
        *fd = (int)own.fd;
    }
    status = tw_gather_records(group, purpose, detail, &own, files, sizeof(own));
    if (status == UCS_OK && leader != group->rank && files[leader].fd >= 0 &&
        ucs_shm_open_from(tw_group_peer(group, leader)->identity.pid, (int)files[leader].fd,
                          files[leader].inode, fd, &reason) == UCS_OK) {
        ucs_shm_map(*fd, bytes, mapping, &reason);
    }
    if (status == UCS_OK) {
        status = tw_gather_records(group, purpose, detail, &(bool){*mapping == NULL}, has_failed,
                                   sizeof(bool));
    }
    if (status == UCS_OK && reason.text[0] != '\0') {
        ucs_warn("rank %d cannot map %zu bytes with rank %d: %s", group->rank, bytes, leader,
                 reason.text);
    }
    if (*mapping != NULL && (status != UCS_OK || memchr(has_failed, true, group->size) != NULL)) {
        munmap(*mapping, bytes);
        *mapping = NULL;
    }
    free(files);
    return status;
}

void tw_group_watch_neighbors(tw_group_t *group)
{
    int neighbors[TW_MAX_NEIGHBORS];

    for (int i = tw_neighbors(group->rank, group->size, neighbors); i-- > 0;) {
        tw_peer_connect(tw_group_peer(group, neighbors[i]));
    }
    tw_group_check_members(group);
}

static bool lay_out(tw_group_t *group, const uint64_t *keys)
{
    tw_world_t *world = group->world;
    tw_layout_t layout;

    if (tw_layout_init(&layout, group->size, keys) != UCS_OK) {
        return false;
    }
    layout.local = world->local;
    layout.network = world->network;
    tw_lock(world);
    tw_layout_cleanup(&group->layout);
    group->layout = layout;
    tw_group_watch_neighbors(group);
    tw_unlock(world);
    return true;
}

/* Ranks that cannot share memory after all count as hosts of their own. False if they did already.
 */
static bool split_hosts(const tw_group_t *group, const bool *has_failed, uint64_t *keys)
{
    const tw_layout_t *layout = &group->layout;

    for (int rank = 0; rank < group->size; rank++) {
        const int *local = &layout->by_host[layout->host_start[layout->host_of[rank]]];

        if (has_failed[rank] && count_local(group, rank) == 1) {
            return false;
        }
        for (int i = 0; has_failed[rank] && i < count_local(group, rank); i++) {
            keys[local[i]] = tw_group_peer(group, local[i])->identity.id;
        }
    }
    return true;
}

static bool can_all_sum_on_gpus(const tw_group_t *group)
{
    bool can = true;

    for (int index = 0; index < group->segment.count; index++) {
        can &= tw_group_peer(group, tw_group_local_rank(group, index))->identity.may_sum_on_gpu;
    }
    return can;
}

static ucs_status_t make_segment(tw_group_t *group, uint64_t *keys, bool *has_failed)
{
    do {
        ucs_status_t status;
        void *mapping;
        int count, fd;

        if (!lay_out(group, keys)) {
            break;
        }
        count = count_local(group, group->rank);
        status = tw_share_memory(group, TW_FOR_START, 0,
                                 tw_segment_size(count, group->layout.slot_limit), &mapping, &fd,
                                 has_failed);
        ucs_close(&fd);
        if (status != UCS_OK) {
            return status;
        }
        if (mapping != NULL) {
            tw_lock(group->world);
            tw_segment_init(&group->segment, mapping, count, group->layout.index_of[group->rank],
                            group->layout.slot_limit);
            group->device.is_possible = can_all_sum_on_gpus(group);
            group->world->yields = (tw_yields_t){0}; /* ranks that start up do compute */
            tw_unlock(group->world);
            return UCS_OK;
        }
    } while (split_hosts(group, has_failed, keys));
    return tw_group_lacks_memory(group);
}

ucs_status_t tw_group_settle(tw_group_t *group)
{
    uint64_t *keys = calloc(group->size, sizeof(*keys) + sizeof(bool));
    ucs_status_t status;

    if (keys == NULL) {
        return tw_group_lacks_memory(group);
    }
    for (int rank = 0; rank < group->size; rank++) {
        keys[rank] = tw_group_peer(group, rank)->identity.host;
    }
    status = make_segment(group, keys, (bool *)(keys + group->size));
    free(keys);
    return status;
}
