/*
 * Takes the steps that its arguments name. `group` starts a group from the environment, and rank 0
 * prints the size if a sum is right. Built with an MPI, it also knows `init` and `finalize`.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire/group.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s\n", tw_last_error()->text);
        exit(1);
    }
}

static void use_group(void)
{
    tw_group_t *group;
    int64_t size;
    int64_t sum;

    require(tw_group_from_env(&(tw_group_options_t){.timeout = 60, .is_quiet = 1}, &group));
    size = tw_group_size(group);
    sum = tw_group_rank(group) + 1;
    require(tw_all_reduce(&sum, &sum, 1, TW_INT64, TW_SUM, group, NULL));
    if (sum != size * (size + 1) / 2) {
        fprintf(stderr, "rank %d has the sum %lld\n", tw_group_rank(group), (long long)sum);
        exit(1);
    }
    if (tw_group_rank(group) == 0) {
        printf("group of %d\n", (int)size);
    }
    require(tw_group_destroy(group));
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "group") == 0) {
            use_group();
#ifdef WITH_MPI
        } else if (strcmp(argv[i], "init") == 0) {
            MPI_Init(NULL, NULL);
        } else if (strcmp(argv[i], "finalize") == 0) {
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Finalize();
#endif
        } else {
            fprintf(stderr, "there is no step '%s'\n", argv[i]);
            return 2;
        }
    }
    return 0;
}
