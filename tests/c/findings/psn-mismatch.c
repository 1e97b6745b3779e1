/* Gets the first PSN of one direction wrong. The other direction works. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_qp_attr attr = towards(a.qp);
	attr.sq_psn = fixed ? 0 : 1234;
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, attr);
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 64, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
}
