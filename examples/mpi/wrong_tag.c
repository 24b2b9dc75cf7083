/*
 * Hangs for ever on two ranks, for ucx_doctor to explain. See docs/troubleshooting.md.
 */
#include <mpi.h>

enum { COUNT = 131072 }; /* so many that the send waits for its receive */

static double halo[COUNT];

int main(int argc, char **argv)
{
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        MPI_Send(halo, COUNT, MPI_DOUBLE, 1, 7, MPI_COMM_WORLD);
    } else {
        MPI_Recv(halo, COUNT, MPI_DOUBLE, 0, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
