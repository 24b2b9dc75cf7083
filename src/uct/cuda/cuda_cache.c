/*
 * cuda_ipc: the process's imports. Opening one takes over a millisecond, so it stays for later
 * transfers. But it also keeps memory that its owner has freed, so idle imports are limited in
 * bytes and in time. Closing waits for the device: an import is only retired here, and the sweeper
 * thread closes it.
 *
 * The driver wants a pool's allocation closed before its owner frees it, so only the pool stays.
 */
#include <uct/cuda/cuda_ipc.h>

#include <stdlib.h>
#include <string.h>
#include <ucs/sys/sys.h>

/* Of one owner. It bounds the search, and allows for gigabytes in segments of 2 MiB. */
enum { MAX_IMPORTS = 2048 };

pthread_mutex_t cuda_ipc_mutex = PTHREAD_MUTEX_INITIALIZER;

static ucs_list_t imports = {&imports, &imports}; /* the last used first */
static ucs_list_t retired = {&retired, &retired};

static void retire_if_idle(cuda_import_t *import)
{
    if (import->users == 0) {
        ucs_list_remove(&import->link);
        ucs_list_append(&retired, &import->link);
    }
}

static bool is_of(const cuda_import_t *import, const uct_process_t *owner)
{
    return uct_processes_are_same(&import->share.owner, owner);
}

/* An earlier allocation at the same addresses has been freed, and would be in the way. */
static void retire_replaced(const uct_gpu_t *gpu, const uct_share_t *share)
{
    ucs_list_for_each_entry (cuda_import_t, import, &imports, link) {
        const uct_share_t *old = &import->share;
        bool is_in_other_context =
            import->context_id != gpu->id && old->id == share->id && old->block == share->block;

        if (is_of(import, &share->owner) && !is_in_other_context &&
            old->base < share->base + share->size && share->base < old->base + old->size) {
            retire_if_idle(import);
        }
    }
}

/* The last used stays whatever its size, or an allocator's one big block would never be kept. */
static void retire_excess(const uct_process_t *owner, size_t most_bytes)
{
    unsigned count = 0;
    size_t bytes = 0;

    ucs_list_for_each_entry (cuda_import_t, import, &imports, link) {
        if (is_of(import, owner) && import->parent == NULL) {
            bytes += import->share.size;
            if (++count > 1 && (bytes > most_bytes || count > MAX_IMPORTS)) {
                retire_if_idle(import);
            }
        }
    }
}

static void move_to_front(cuda_import_t *import)
{
    ucs_list_remove(&import->link);
    ucs_list_append(imports.next, &import->link);
}

static cuda_import_t *find(const uct_gpu_t *gpu, const uct_share_t *share)
{
    ucs_list_for_each_entry (cuda_import_t, import, &imports, link) {
        const uct_share_t *known = &import->share;

        if (known->id == share->id && known->block == share->block &&
            known->sharing == share->sharing && import->context_id == gpu->id &&
            is_of(import, &share->owner) && known->base == share->base &&
            (known->size == share->size || share->sharing == CUDA_WHOLE_POOL) &&
            memcmp(known->handle, share->handle, sizeof(share->handle)) == 0) {
            return import;
        }
    }
    return NULL;
}

/* A stale import may be in the way elsewhere in the driver's block, or hold its memory. */
static bool may_succeed_later(const uct_process_t *owner)
{
    cuda_cache_retire(owner, NULL);
    ucs_list_for_each_entry (cuda_import_t, import, &retired, link) {
        if (is_of(import, owner)) {
            return true;
        }
    }
    return false;
}

static ucs_status_t add(uct_gpu_t *gpu, const uct_share_t *share, cuda_import_t *parent,
                        cuda_import_t **import_p, ucs_reason_t *reason)
{
    cuda_import_t *import = malloc(sizeof(*import));
    ucs_status_t status;

    if (import == NULL) {
        return ucs_fail_memory(reason);
    }
    *import = (cuda_import_t){
        .share = *share, .context_id = gpu->id, .gpu = gpu, .users = 1, .parent = parent};
    if (share->sharing != CUDA_WHOLE_POOL) {
        retire_replaced(gpu, share);
    }
    status = cuda_import_open(import, reason);
    if (status == UCS_OK) {
        ucs_list_append(imports.next, &import->link);
        *import_p = import;
    } else if (import->base != 0) {
        ucs_list_append(&retired, &import->link);
    } else {
        free(import);
    }
    return status != UCS_OK && share->sharing == UCT_BY_HANDLE && may_succeed_later(&share->owner)
               ? UCS_ERR_BUSY
               : status;
}

static bool reuse(const uct_gpu_t *gpu, const uct_share_t *share, cuda_import_t **import_p)
{
    *import_p = find(gpu, share);
    if (*import_p != NULL) {
        (*import_p)->users++;
    }
    return *import_p != NULL;
}

/* The driver has no id for a pool, so one is known by a block of its memory. */
static uct_share_t pool_of(const uct_share_t *share)
{
    return (uct_share_t){.owner = share->owner,
                         .id = share->block != 0 ? 0 : share->id,
                         .block = share->block,
                         .size = share->size,
                         .sharing = CUDA_WHOLE_POOL,
                         .fd = share->fd};
}

ucs_status_t cuda_cache_take(uct_gpu_t *gpu, const uct_share_t *share, cuda_import_t **import_p,
                             ucs_reason_t *reason)
{
    uct_share_t whole = pool_of(share);
    cuda_import_t *pool = NULL;
    ucs_status_t status = UCS_OK;

    if (reuse(gpu, share, import_p)) {
        return UCS_OK;
    }
    if (share->sharing == UCT_BY_POOL && !reuse(gpu, &whole, &pool)) {
        status = add(gpu, &whole, NULL, &pool, reason);
    }
    if (status == UCS_OK) {
        status = add(gpu, share, pool, import_p, reason);
    }
    if (status != UCS_OK && pool != NULL) {
        cuda_cache_release(gpu, pool);
    }
    return status;
}

static void keep(cuda_import_t *import, const uct_gpu_options_t *options)
{
    import->expires_at = ucs_now() + options->mapping_timeout;
    move_to_front(import);
    if (!import->has_been_idle) {
        import->has_been_idle = true;
        retire_excess(&import->share.owner, options->most_mapped);
    }
}

/* Returns the pool that the import has stopped using, if any. */
static cuda_import_t *drop_user(uct_gpu_t *gpu, cuda_import_t *import)
{
    const uct_gpu_options_t *options = &gpu->gpus->options;
    const uct_share_t *share = &import->share;
    cuda_import_t *parent = import->parent;

    if (--import->users > 0) {
        return NULL;
    }
    import->gpu = gpu;
    /* Without the cache, the program counts on the handle being closed when its send ends. */
    if (parent != NULL || (share->sharing == UCT_BY_HANDLE && !options->keeps_mappings)) {
        cuda_import_close(import);
        ucs_list_remove(&import->link);
        free(import);
    } else if (options->keeps_mappings && uct_mapping_lasts(share->sharing, share->block)) {
        keep(import, options);
    } else {
        retire_if_idle(import);
    }
    return parent;
}

void cuda_cache_release(uct_gpu_t *gpu, cuda_import_t *import)
{
    while (import != NULL) {
        import = drop_user(gpu, import);
    }
}

bool cuda_cache_expire(void)
{
    double now = ucs_now();

    ucs_list_for_each_entry (cuda_import_t, import, &imports, link) {
        if (import->expires_at <= now) {
            retire_if_idle(import);
        }
    }
    return !ucs_list_is_empty(&imports);
}

void cuda_cache_retire(const uct_process_t *owner, const uct_gpu_t *gpu)
{
    ucs_list_for_each_entry (cuda_import_t, import, &imports, link) {
        if (owner != NULL ? is_of(import, owner) : import->gpu == gpu) {
            retire_if_idle(import);
        }
    }
}

bool cuda_cache_has_retired(const uct_gpu_t *gpu)
{
    ucs_list_for_each_entry (cuda_import_t, import, &retired, link) {
        if (gpu == NULL || import->gpu == gpu) {
            return true;
        }
    }
    return false;
}

bool cuda_cache_close_retired(void)
{
    cuda_import_t *import;

    if (ucs_list_is_empty(&retired)) {
        return false;
    }
    import = ucs_container_of(retired.next, cuda_import_t, link);
    pthread_mutex_unlock(&cuda_ipc_mutex);
    cuda_import_close(import);
    pthread_mutex_lock(&cuda_ipc_mutex);
    ucs_list_remove(&import->link);
    free(import);
    return true;
}
