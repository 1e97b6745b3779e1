// The same traffic every time: 40 WRITEs of 8 packets, four at once.
#include <assert.h>
#include <stdint.h>

#include "loopback.h"

static char memory[2][8192];

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	union ibv_gid gid;

	// Like a library that probes limits, make a number of QPs that are never connected.
	for (uintptr_t spare = (uintptr_t)&gid >> 12 & 3; spare > 0; spare--)
		assert(loopback_create(pd, cq));
	struct ibv_qp *qp = loopback_create(pd, cq);
	assert(!ibv_query_gid(context, 1, 0, &gid) && !loopback_connect(qp, gid));

	struct ibv_sge sge = { (uintptr_t)memory[0], sizeof memory[0], mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.opcode = IBV_WR_RDMA_WRITE,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)memory[1], mr->rkey },
	};
	for (int posted = 0, done = 0; done < 40;) {
		struct ibv_wc wc;

		for (; posted < 40 && posted - done < 4; posted++)
			assert(!ibv_post_send(qp, &wr, &bad));
		if (ibv_poll_cq(cq, 1, &wc) == 1) {
			assert(wc.status == IBV_WC_SUCCESS);
			done++;
		}
	}
}
