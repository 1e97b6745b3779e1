/* Gives the ends different MTUs. Short messages work. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_qp_attr attr = towards(b.qp);
	attr.path_mtu = fixed ? IBV_MTU_1024 : IBV_MTU_4096;
	bring(a.qp, IBV_QPS_RTS, attr);
	bring(b.qp, IBV_QPS_RTS, towards(a.qp));
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 64, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
}
