/* Allows itself more READs than its peer takes. One at a time works. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_qp_attr attr = towards(a.qp);
	attr.max_dest_rd_atomic = fixed ? 4 : 1;
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, attr);
	CHECK(rdma(&a, IBV_WR_RDMA_READ, 64, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
}
