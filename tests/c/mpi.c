/* Checks point-to-point, collective and one-sided results on every rank, for small and large messages. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                  \
    do {                                                                  \
        if (!(condition)) {                                               \
            fprintf(stderr, "rank %d line %d: %s\n", rank, __LINE__, #condition); \
            MPI_Abort(MPI_COMM_WORLD, 1);                                 \
        }                                                                 \
    } while (0)

enum { LONGEST = 1 << 17 };

static long value(int rank, int index)
{
    return 1000003L * rank + index;
}

int main(int argc, char **argv)
{
    static long mine[LONGEST], got[LONGEST], exposed[LONGEST + 1];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < LONGEST; i++)
        mine[i] = value(rank, i);

    MPI_Win window;
    MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    int rounds = 0;
    for (int count = 2; count <= LONGEST; count *= 256, rounds++) {
        MPI_Sendrecv(mine, count, MPI_LONG, next, 0, got, count, MPI_LONG, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            CHECK(got[i] == value(previous, i));

        MPI_Allreduce(mine, got, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++)
            CHECK(got[i] == value(size * (size - 1) / 2, size * i));

        long one = 1;
        MPI_Win_fence(0, window);
        MPI_Put(mine, count, MPI_LONG, next, 0, count, MPI_LONG, window);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, LONGEST, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);
        MPI_Get(got, count, MPI_LONG, next, 0, count, MPI_LONG, window);
        MPI_Win_fence(0, window);
        for (int i = 0; i < count; i++)
            CHECK(exposed[i] == value(previous, i) && got[i] == mine[i]);
    }
    CHECK(exposed[LONGEST] == (rank ? 0 : rounds * size));
    MPI_Win_free(&window);
    printf("rank %d of %d verified\n", rank, size);
    return MPI_Finalize();
}
