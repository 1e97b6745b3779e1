/* Fails in the way that its argument names, and says no more about it than most programs do. */
#include "tuned.h"

static struct end a, b;

static void write_to_b(size_t offset)
{
	struct ibv_mr *page = ibv_reg_mr(b.pd, b.bytes, 4096, ACCESS);
	CHECK(page);
	post_send(a.qp, 7, IBV_WR_RDMA_WRITE, sge(a.mr, a.bytes, 4096), b.bytes + offset, page->rkey);
	exit(next_wc(a.cq).status != IBV_WC_SUCCESS);
}

static void bounds(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, towards(a.qp));
	write_to_b(4096);
}

static void init(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_INIT, towards(a.qp));
	write_to_b(0);
}

static void destroyed(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	CHECK(!ibv_destroy_qp(b.qp));
	write_to_b(0);
}

static void crossed(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, towards(end_on(a.context).qp));
	write_to_b(0);
}

static void psn(void)
{
	struct ibv_qp_attr attr = towards(b.qp);
	attr.sq_psn = 100;
	bring(a.qp, IBV_QPS_RTS, attr);
	bring(b.qp, IBV_QPS_RTS, towards(a.qp));
	write_to_b(0);
}

static void none(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, towards(a.qp));
	write_to_b(0);
}

static void refusals(void)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND }, *bad;
	for (int entries = 1 << 30; entries >= 1 << 28; entries /= 2)
		CHECK(!ibv_create_cq(a.context, entries, NULL, NULL, 0));
	bring(a.qp, IBV_QPS_INIT, towards(b.qp));
	exit(ibv_post_send(a.qp, &wr, &bad) != 0);
}

static void flood(void)
{
	struct end from = datagram_end(), to = datagram_end();
	send_datagrams(&from, &to, 20000);
	exit(1);
}

int main(int argc, char **argv)
{
	a = end_on(open_device()), b = end_on(open_device());
	CASE(bounds);
	CASE(init);
	CASE(destroyed);
	CASE(crossed);
	CASE(psn);
	CASE(none);
	CASE(refusals);
	CASE(flood);
	return 2;
}
