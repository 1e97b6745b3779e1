/* Learns from a reply that an unsignaled send has arrived, but reuses the buffer before that. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_sge bytes = sge(a.mr, a.bytes, 64);
	struct ibv_send_wr request = { .sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	connect_both();
	post_recv(a.qp, 2, sge(a.mr, a.bytes + 64, 64));
	post_recv(b.qp, 3, sge(b.mr, b.bytes, 64));
	CHECK(!ibv_post_send(a.qp, &request, &bad));
	if (!fixed)
		a.bytes[0]++;

	completes(b.cq, 3, IBV_WC_SUCCESS);
	post_send(b.qp, 4, IBV_WR_SEND, sge(b.mr, b.bytes, 64), NULL, 0);
	completes(b.cq, 4, IBV_WC_SUCCESS);
	completes(a.cq, 2, IBV_WC_SUCCESS);
	a.bytes[0]++;
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 64, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
}
