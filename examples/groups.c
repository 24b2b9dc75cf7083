/*
 * Ranks train one model by summing their gradients, and go on when one of them dies.
 *
 *     cc groups.c $(pkg-config --cflags --libs ucx) -o groups && mpiexec -n 4 ./groups
 *
 * With an argument, that rank dies halfway. MPI's launchers would then kill the rest, so start the
 * ranks yourself:
 *
 *     export WORLD_SIZE=4 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500
 *     for rank in 0 1 2 3; do RANK=$rank ./groups 2 & done; wait
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tagwire/group.h>

enum { WEIGHTS = 1000, STEPS = 40 };

typedef struct {
    int step;
    float weights[WEIGHTS];
} model_t;

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "groups: %s\n", tw_last_error()->text);
        exit(EXIT_FAILURE);
    }
}

/* Each rank's data is one number, and the weights move toward the mean of those. */
static ucs_status_t train(model_t *model, float data, tw_group_t *group)
{
    float gradients[WEIGHTS];
    ucs_status_t status;

    for (int i = 0; i < WEIGHTS; i++) {
        gradients[i] = model->weights[i] - data;
    }
    status = tw_all_reduce(gradients, gradients, WEIGHTS, TW_FLOAT32, TW_SUM, group, NULL);
    if (status == UCS_OK) {
        for (int i = 0; i < WEIGHTS; i++) {
            model->weights[i] -= 0.5f * gradients[i] / (float)tw_group_size(group);
        }
        model->step++;
    }
    return status;
}

/* Replaces a broken group by one of the survivors. This too fails if another rank dies. */
static ucs_status_t recover(model_t *model, tw_group_t **group)
{
    tw_group_t *broken = *group;
    ucs_status_t status;
    model_t agreed;

    printf("step %d: %s\n", model->step, tw_last_error()->text);
    require(tw_group_shrink(broken, NULL, 0, group));
    tw_group_destroy(broken);
    /* Some survivors may have finished the step that failed on others, so all take one model. */
    status = tw_broadcast(model, &agreed, sizeof(agreed), TW_UINT8, 0, *group, NULL);
    if (status == UCS_OK) {
        *model = agreed;
    }
    return status;
}

int main(int argc, char **argv)
{
    tw_group_options_t options = {.is_quiet = 1}; /* this program reports errors itself */
    model_t model = {0};
    tw_group_t *group;
    int first_rank;

    require(tw_group_from_env(&options, &group));
    first_rank = tw_group_rank(group);
    while (model.step < STEPS) {
        ucs_status_t status;

        if (argc > 1 && atoi(argv[1]) == first_rank && model.step == STEPS / 2) {
            raise(SIGKILL);
        }
        status = train(&model, (float)first_rank, group);
        while (status == TW_ERR_RANK_FAILED) {
            status = recover(&model, &group);
        }
        require(status);
    }
    printf("rank %d of %d: the weights are %.3f\n", tw_group_rank(group), tw_group_size(group),
           model.weights[0]);
    require(tw_group_destroy(group));
    return 0;
}
