/* Never asks for a completion, and gives up when the queue is full. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE }, *bad;
	connect_both();
	for (int i = 1; i <= 1000; i++) {
		wr.send_flags = fixed && i % 8 == 0 ? IBV_SEND_SIGNALED : 0;
		if (ibv_post_send(a.qp, &wr, &bad))
			return;
		if (wr.send_flags)
			completes(a.cq, 0, IBV_WC_SUCCESS);
	}
}
