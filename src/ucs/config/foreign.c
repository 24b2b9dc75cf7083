/* OpenUCX has over 700 settings, and adds more. The first word of each says what it belongs to. */
#include <ucs/config/foreign.h>

#include <string.h>

static const char families[] =
    /* Transports, and their memory and connection managers. */
    " CM CMA CUDA DC GAUDI GDP GDR GGA IB KNEM MM POSIX RC RDMA ROCM SCOPY SELF SM SRD SYSV TCP UD"
    " XPMEM ZE"
    /* Protocols. */
    " ACC ADAPTIVE ADDRESS ALLOC ATOMIC BCOPY CONNECT DYNAMIC EXTRA FAILURE FENCE FLUSH GVA"
    " KEEPALIVE LISTENER MAX MEMTYPE MIN MULTI NODE NUM PREFER PRINT PROTO PROTOS RECOVERY REG"
    " RESOLVE RKEY RMA RNDV RX SA SELECT SHM SINGLE SOCKADDR TM UNIFIED USE WARN WIREUP"
    /* The rest of the library. */
    " ASYNC BUILTIN DEBUG DISTANCE ERROR GDB HANDLE LOG MEM MEMTRACK MODULE MODULES MPOOL NT PLUGIN"
    " PROFILE RCACHE STATS TOPO VFS ";

bool ucs_config_is_foreign(const ucs_config_t *config, const char *name)
{
    const char *meant = ucs_config_suggest(config, name);
    char family[sizeof(" KEEPALIVE ") + 1] = " ";
    size_t length = strcspn(name, "_");

    if (length == 0 || length + sizeof("  ") > sizeof(family)) {
        return false;
    }
    for (size_t i = 0; i < length; i++) {
        family[i + 1] = ucs_ascii_upper(name[i]);
    }
    family[length + 1] = ' ';
    if (strstr(families, family) == NULL || strchr(name, ' ') != NULL) {
        return false;
    }
    /* DC_TIMEOUT is no slip for RC_TIMEOUT: in another family it is another setting. */
    return meant == NULL || strncmp(meant, family + 1, length) != 0 || meant[length] != '_';
}
