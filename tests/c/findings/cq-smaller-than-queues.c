/* Sizes a CQ for one of the two queues that complete on it. */
#include "twin.h"

static void play(bool fixed)
{
	CHECK(!ibv_resize_cq(a.cq, fixed ? 32 : 15));
	connect_both();
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 64, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
}
