/* Lets more completions pile up than the CQ holds. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_cq *large = a.cq;
	struct ibv_async_event event;
	CHECK(a.cq = ibv_create_cq(a.context, fixed ? 32 : 2, NULL, NULL, 0));
	replace_qp(&a, IBV_QPT_RC, a.cq);
	CHECK(!ibv_destroy_cq(large));
	connect_both();
	for (int i = 0; i < 16; i++)
		post_send(a.qp, i, IBV_WR_RDMA_WRITE, sge(a.mr, a.bytes, 8), b.bytes, b.mr->rkey);
	if (fixed) {
		for (int i = 0; i < 16; i++)
			completes(a.cq, i, IBV_WC_SUCCESS);
	} else {
		CHECK(!ibv_get_async_event(a.context, &event) && event.event_type == IBV_EVENT_CQ_ERR);
		ibv_ack_async_event(&event);
	}
}
