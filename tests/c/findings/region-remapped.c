/* Keeps a registration across free and malloc, which returns the same address. */
#include "twin.h"

static void play(bool fixed)
{
	const size_t size = 64 << 20; /* So large that glibc always maps it by itself. */
	char *first = malloc(size);
	uintptr_t address = (uintptr_t)first;
	struct ibv_mr *cached = ibv_reg_mr(b.pd, first, 4096, ACCESS);
	CHECK(cached);
	connect_both();
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 4096, first, cached->rkey) == IBV_WC_SUCCESS);
	free(first);

	char *second = malloc(size);
	CHECK((uintptr_t)second == address);
	struct ibv_mr *fresh = ibv_reg_mr(b.pd, second, 4096, ACCESS);
	CHECK(fresh);
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 4096, second, (fixed ? fresh : cached)->rkey) == IBV_WC_SUCCESS);
	free(second);
	CHECK(!ibv_dereg_mr(cached) && !ibv_dereg_mr(fresh));
}
