/*
 * A ring of ranks that hangs. Each sends first, more than can be buffered; or, given an argument,
 * each receives first.
 */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { COUNT = 1 << 20, TAG = 7 };

static double mine[COUNT];
static double theirs[COUNT];

int main(int argc, char **argv)
{
    int rank;
    int size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d %d\n", rank, getpid());
    fflush(stdout);
    if (argc == 1) {
        MPI_Send(mine, COUNT, MPI_DOUBLE, (rank + size - 1) % size, TAG, MPI_COMM_WORLD);
    }
    MPI_Recv(theirs, COUNT, MPI_DOUBLE, (rank + 1) % size, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
