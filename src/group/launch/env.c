/* Reading the environment, to find out what has started this process. */
#include <group/launch/ways.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <ucs/config/syntax.h>

typedef struct {
    char text[1024];
} value_t;

/* Without spaces and quotes round it. Empty if the variable is not set. */
static value_t value_of(const char *name)
{
    const char *text = getenv(name);
    value_t value;

    snprintf(value.text, sizeof(value.text), "%s", text != NULL ? text : "");
    text = ucs_trim(value.text);
    memmove(value.text, text, strlen(text) + 1);
    return value;
}

static bool is_set(const char *name)
{
    return value_of(name).text[0] != '\0';
}

static ucs_status_t read_number(const char *name, int lowest, int highest, int *number,
                                ucs_reason_t *reason)
{
    ucs_syntax_t syntax = {.lowest = (size_t)lowest, .highest = (size_t)highest};
    value_t value = value_of(name);
    ucs_value_t parsed;

    if (!ucs_parse_number(&syntax, value.text, &parsed)) {
        return ucs_fail(
            reason, UCS_ERR_INVALID_PARAM, "%s is %s%s%s; it needs a number from %d to %d", name,
            is_set(name) ? "'" : "not set", value.text, is_set(name) ? "'" : "", lowest, highest);
    }
    *number = (int)parsed.size;
    return UCS_OK;
}

static ucs_status_t read_place(tw_launch_t *launch, const char *rank, const char *size)
{
    ucs_status_t status = read_number(size, 1, TW_MAX_RANKS, &launch->size, &launch->reason);

    if (status == UCS_OK) {
        status = read_number(rank, 0, launch->size - 1, &launch->rank, &launch->reason);
        if (status != UCS_OK) {
            ucs_reason_add(&launch->reason, "%s is %d", size, launch->size);
        }
    }
    return status;
}

/* Takes the brackets off an IPv6 address. NULL if the text is more than a host. */
static char *host_in(char *text)
{
    size_t length = strlen(text);
    const char *colon = strchr(text, ':');

    if (length > 2 && text[0] == '[' && text[length - 1] == ']') {
        text[length - 1] = '\0';
        text++;
    }
    return strpbrk(text, "[]/, \t") != NULL || (colon != NULL && strchr(colon + 1, ':') == NULL)
               ? NULL
               : text;
}

static ucs_status_t launch_by_variables(tw_wait_t *wait)
{
    tw_launch_t *launch = wait->launch;
    ucs_status_t status = read_place(launch, "RANK", "WORLD_SIZE");
    value_t address = value_of("MASTER_ADDR");
    tw_master_t master = {.host = host_in(address.text)};
    ucs_reason_t ignored;
    int local_size;

    if (status != UCS_OK || launch->size == 1) {
        return status == UCS_OK ? tw_launch_alone(launch) : status;
    }
    if (!is_set("MASTER_ADDR")) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "MASTER_ADDR is not set; it needs rank 0's host name or IP address");
    }
    if (master.host == NULL) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "MASTER_ADDR is '%s'; it needs just one host name or IP address, and "
                              "the port goes in MASTER_PORT",
                              value_of("MASTER_ADDR").text);
    }
    master.is_all_local = read_number("LOCAL_WORLD_SIZE", launch->size, launch->size, &local_size,
                                      &ignored) == UCS_OK;
    master.has_store = ucs_is_word(value_of("TORCHELASTIC_USE_AGENT_STORE").text, "True");
    status = read_number("MASTER_PORT", 1, UINT16_MAX, &master.port, &launch->reason);
    return status == UCS_OK ? tw_launch_by_master(wait, &master) : status;
}

/* A process may have inherited the variable, and not the socket. -1 then. */
static int pmi_socket(void)
{
    ucs_reason_t ignored;
    struct stat file;
    int fd;

    return read_number("PMI_FD", 0, INT_MAX, &fd, &ignored) == UCS_OK && fstat(fd, &file) == 0 &&
                   S_ISSOCK(file.st_mode)
               ? fd
               : -1;
}

/* PMIx tells the size only in a session, but both of its launchers also set a variable. */
int tw_launch_expected_size(void)
{
    const char *name = is_set("RANK") && is_set("WORLD_SIZE") ? "WORLD_SIZE"
                       : pmi_socket() >= 0                    ? "PMI_SIZE"
                       : is_set("OMPI_COMM_WORLD_SIZE")       ? "OMPI_COMM_WORLD_SIZE"
                                                              : "SLURM_STEP_NUM_TASKS";
    ucs_reason_t ignored;
    int size = 0;

    read_number(name, 1, TW_MAX_RANKS, &size, &ignored);
    return size;
}

ucs_status_t tw_launch_from_env(tw_launch_t *launch)
{
    tw_wait_t wait = tw_wait_begin(launch);
    int fd = pmi_socket();
    ucs_status_t status;

    /* torchrun may run under an MPI launcher, whose ranks are then only its agents. */
    if (is_set("RANK") && is_set("WORLD_SIZE")) {
        return launch_by_variables(&wait);
    }
    if (fd >= 0) {
        status = read_place(launch, "PMI_RANK", "PMI_SIZE");
        if (status != UCS_OK || launch->size == 1) {
            return status == UCS_OK ? tw_launch_alone(launch) : status;
        }
        return tw_launch_by_pmi(&wait, fd);
    }
    if (is_set("PMIX_NAMESPACE")) {
        return tw_launch_by_pmix(&wait);
    }
    if (is_set("PMI_FD")) {
        return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                              "PMI_FD names no connection to the launcher: MPI_Finalize has closed "
                              "it, or a parent process has not passed it on");
    }
    if (is_set("RANK") || is_set("WORLD_SIZE")) {
        return launch_by_variables(&wait);
    }
    return tw_launch_fail(launch, UCS_ERR_INVALID_PARAM,
                          "found no launcher: start the program with mpiexec, mpirun, srun "
                          "--mpi=pmi2, srun --mpi=pmix or torchrun, or set RANK, WORLD_SIZE, "
                          "MASTER_ADDR and MASTER_PORT");
}
