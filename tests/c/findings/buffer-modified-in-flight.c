/* Prepares the next message before the last one has completed. */
#include "twin.h"

static void play(bool fixed)
{
	connect_both();
	post_send(a.qp, 1, IBV_WR_RDMA_WRITE, sge(a.mr, a.bytes, BYTES), b.bytes, b.mr->rkey);
	if (!fixed)
		a.bytes[BYTES / 2]++;
	completes(a.cq, 1, IBV_WC_SUCCESS);
	a.bytes[BYTES / 2]++;
}
