/* One rank of a group. It makes the call on each line of its input, and prints how that ended. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire/group.h>

enum { MOST_GROUPS = 8, LONG_COUNT = 1 << 20 };

static tw_group_t *groups[MOST_GROUPS];
static int group_count;
static float data[LONG_COUNT];

/* Until the process is killed, or a call fails. */
static ucs_status_t keep_reducing(tw_group_t *group)
{
    ucs_status_t status = UCS_OK;

    while (status == UCS_OK) {
        status = tw_all_reduce(data, data, 2, TW_FLOAT32, TW_SUM, group, NULL);
    }
    return status;
}

static ucs_status_t obey(const char *verb, tw_group_t *group, int first, int second)
{
    tw_request_t *forgotten;

    if (strcmp(verb, "reduce") == 0) {
        return tw_all_reduce(data, data, first, TW_FLOAT32, TW_SUM, group, NULL);
    }
    if (strcmp(verb, "barrier") == 0) {
        return tw_barrier(group, NULL);
    }
    if (strcmp(verb, "loop") == 0) {
        return keep_reducing(group);
    }
    if (strcmp(verb, "send") == 0) {
        return tw_send(data, 1, TW_FLOAT32, first, second, group, NULL);
    }
    if (strcmp(verb, "receive") == 0 || strcmp(verb, "post") == 0) {
        return tw_receive(data, 1, TW_FLOAT32, first, second, group,
                          strcmp(verb, "post") == 0 ? &forgotten : NULL);
    }
    if (strcmp(verb, "split") == 0) {
        return tw_group_split(group, first, 0, &groups[group_count++]);
    }
    if (strcmp(verb, "destroy") == 0) {
        return tw_group_destroy(group);
    }
    return tw_group_dump(group, first == 0 ? NULL : "absent/dump");
}

/* Rank 0 prints the id, and the others read it. */
static ucs_status_t join(int rank, int size)
{
    tw_unique_id_t id;

    if (rank == 0 ? tw_unique_id(NULL, &id) != UCS_OK || fwrite(&id, sizeof(id), 1, stdout) != 1
                  : fread(&id, sizeof(id), 1, stdin) != 1) {
        return UCS_ERR_IO_ERROR;
    }
    return tw_group_from_id(&id, rank, size, NULL, &groups[group_count++]);
}

static int number_in(const char *text)
{
    return text != NULL ? (int)strtol(text, NULL, 10) : 0;
}

static void report(ucs_status_t status)
{
    printf("%s\n", status == UCS_OK ? "ok" : tw_last_error()->text);
}

int main(int argc, char **argv)
{
    char line[100];

    if (argc != 3) {
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IONBF, 0);
    report(join(number_in(argv[1]), number_in(argv[2])));
    while (fgets(line, sizeof(line), stdin) != NULL) {
        const char *verb = strtok(line, " ");
        tw_group_t *group = groups[number_in(strtok(NULL, " "))];
        int first = number_in(strtok(NULL, " "));

        report(obey(verb, group, first, number_in(strtok(NULL, " "))));
    }
    return EXIT_SUCCESS;
}
