/* Two ranks swap messages, from sizes that go at once to those that take a rendezvous. */
#include "check.h"
#include <mpi.h>

enum { LARGEST = 1 << 20 };

int main(int argc, char **argv)
{
	static unsigned char out[LARGEST], in[LARGEST];
	int rank, sizes = 0;

	CHECK(!MPI_Init(&argc, &argv) && !MPI_Comm_rank(MPI_COMM_WORLD, &rank));
	for (int size = 1; size <= LARGEST; size *= 2, sizes++) {
		for (int at = 0; at < size; at++)
			out[at] = (at + size + rank) % 251;
		CHECK(!MPI_Sendrecv(out, size, MPI_BYTE, !rank, 0, in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
		for (int at = 0; at < size; at++)
			EQUAL(in[at], (at + size + !rank) % 251);
	}
	printf("exchanged %d sizes\n", sizes);
	return MPI_Finalize();
}
