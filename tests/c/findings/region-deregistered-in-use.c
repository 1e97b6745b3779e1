/* Deregisters a receive buffer while the peer could still send. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	struct ibv_mr *mr = ibv_reg_mr(b.pd, b.bytes, 64, ACCESS);
	CHECK(mr);
	connect_both();
	post_recv(b.qp, 1, sge(mr, b.bytes, 64));
	if (fixed)
		CHECK(!ibv_modify_qp(b.qp, &error, IBV_QP_STATE));
	CHECK(!ibv_dereg_mr(mr));
}
