/* Counts the allocations that posting, arming and polling make. There must be none. */
#include "end.h"

static int allocations;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

void *malloc(size_t size)
{
	return allocations++, __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return allocations++, __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	return allocations++, __libc_realloc(old, size);
}

int main(void)
{
	struct end a = end_on(open_device()), b = end_on(open_device());
	struct ibv_qp_init_attr_ex init = {
		.send_cq = a.cq, .recv_cq = a.cq, .cap = CAP, .qp_type = IBV_QPT_RC, .pd = a.pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	allocations = 0;
	CHECK((a.qp = ibv_create_qp_ex(a.context, &init)) && allocations > 0);
	connect_to(a.qp, b.qp->qp_num);
	connect_to(b.qp, a.qp->qp_num);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	allocations = 0;
	for (int round = 0; round < 200; round++) {
		post_recv(b.qp, 1, sge(b.mr, b.bytes, 100));
		post_recv(b.qp, 2, sge(b.mr, b.bytes, 100));
		CHECK(!ibv_req_notify_cq(b.cq, 1));
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_inline_data(qp, a.bytes, init.cap.max_inline_data);
		CHECK(!ibv_wr_complete(qp));
		CHECK(rdma(&a, IBV_WR_SEND, 100, NULL, 0) == IBV_WC_SUCCESS);
		completes(b.cq, 1, IBV_WC_SUCCESS);
		completes(b.cq, 2, IBV_WC_SUCCESS);
	}
	CHECK(allocations == 0);
}
