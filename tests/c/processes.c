/* processes CASE: what happens between a process and its children. */
#include <sys/socket.h>

#include "end.h"

static struct end a, b;
static int line;

/* Returns the child's pid, or 0 in the child. `line` then joins the two. */
static pid_t split(void)
{
	int ends[2];
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	pid_t child = fork();
	CHECK(child >= 0);
	line = ends[!child];
	close(ends[!!child]);
	return child;
}

static uint64_t exchange(uint64_t value)
{
	CHECK(write(line, &value, 8) == 8 && read(line, &value, 8) == 8);
	return value;
}

static void succeeds(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void inherit(void)
{
	make_pair(&a, &b);
	for (int ending = 0; ending < 3; ending++) {
		pid_t child = split();
		if (!child) {
			/* The same address as the parent's region, in another address space. */
			struct end own = end_on(b.context);
			struct ibv_mr *mr = ibv_reg_mr(own.pd, b.bytes, BYTES, ACCESS);
			connect_to(own.qp, exchange(own.qp->qp_num));
			exchange(mr->rkey);
			exchange(0);
			CHECK(!strcmp(b.bytes, "for the child"));
			if (ending == 1)
				execlp("true", "true", NULL);
			exit(ending == 2 && ibv_close_device(b.context));
		}
		struct end peer = end_on(a.context);
		connect_to(peer.qp, exchange(peer.qp->qp_num));
		strcpy(peer.bytes, "for the child");
		CHECK(rdma(&peer, IBV_WR_RDMA_WRITE, 14, b.bytes, exchange(0)) == IBV_WC_SUCCESS);
		CHECK(strcmp(b.bytes, "for the child"));
		exchange(0);
		succeeds(child);

		fill(a.bytes, BYTES, 2 * ending);
		CHECK(rdma(&a, IBV_WR_RDMA_WRITE, BYTES, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
		CHECK(!memcmp(a.bytes, b.bytes, BYTES));
	}
	destroy(&b);
}

/* A process loses its memory before its connection, and one with much memory long before. */
static void killed_under_traffic(void)
{
	struct { uint32_t qp_num, rkey; char *bytes; } theirs;
	struct end own = end_on(open_device());
	int link[2];
	CHECK(!pipe(link));
	pid_t child = fork();
	if (!child) {
		struct end end = end_on(open_device());
		connect_to(end.qp, own.qp->qp_num);
		CHECK(mmap(NULL, 64 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
		theirs.qp_num = end.qp->qp_num, theirs.rkey = end.mr->rkey, theirs.bytes = end.bytes;
		CHECK(write(link[1], &theirs, sizeof(theirs)) == sizeof(theirs));
		pause();
	}
	CHECK(read(link[0], &theirs, sizeof(theirs)) == sizeof(theirs));
	connect_to(own.qp, theirs.qp_num);
	enum ibv_wc_status status;
	int done = 0;
	while (!(status = rdma(&own, IBV_WR_RDMA_WRITE, 8, theirs.bytes, theirs.rkey)))
		CHECK(++done != 10 || !kill(child, SIGKILL));
	CHECK(status == IBV_WC_RETRY_EXC_ERR && wait(NULL) == child);
}

static void killed(void)
{
	int hold[2];
	CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, hold));
	pid_t child = split();
	close(hold[!child]);
	a = end_on(open_device());
	connect_to(a.qp, exchange(a.qp->qp_num));
	void *remote = (void *)exchange((uintptr_t)a.bytes);
	uint32_t rkey = exchange(a.mr->rkey);
	if (!child) {
		/* A grandchild holds all that was inherited until the test is over. */
		if (fork())
			exchange(0), pause();
		_exit(recv(hold[0], &rkey, 1, 0));
	}
	exchange(0);
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 8, remote, rkey) == IBV_WC_SUCCESS);
	/* This waits for a receive for as long as the peer's QP exists. */
	post_send(a.qp, 1, IBV_WR_SEND, sge(a.mr, a.bytes, 8), NULL, 0);
	post_recv(a.qp, 2, sge(a.mr, a.bytes, 8));
	CHECK(!kill(child, SIGKILL));
	completes(a.cq, 1, IBV_WC_RETRY_EXC_ERR);
	completes(a.cq, 2, IBV_WC_WR_FLUSH_ERR);
}

static struct ibv_xrcd *open_xrcd(int oflags)
{
	struct ibv_xrcd_init_attr init = {
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, open("domain", O_RDONLY | O_CREAT, 0600), oflags,
	};
	return ibv_open_xrcd(a.context, &init);
}

/* The child makes the receive QP and exits. The parent has opened it, and receives through it. */
static void xrc(void)
{
	pid_t child = split();
	a = end_on(open_device());
	if (!child) {
		CHECK(!open_xrcd(0));
		struct ibv_qp_init_attr_ex init = {
			.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD,
			.xrcd = open_xrcd(O_CREAT | O_EXCL),
		};
		struct ibv_qp *receiver = ibv_create_qp_ex(a.context, &init);
		CHECK(receiver);
		connect_to(receiver, exchange(receiver->qp_num));
		exchange(0);
		exit(0);
	}
	struct ibv_qp_init_attr init = { .send_cq = a.cq, .cap = CAP, .qp_type = IBV_QPT_XRC_SEND };
	struct ibv_qp *sender = ibv_create_qp(a.pd, &init);
	CHECK(sender);
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = exchange(sender->qp_num), .qp_type = IBV_QPT_XRC_RECV,
	};
	CHECK(!open_xrcd(O_CREAT | O_EXCL) && (attr.xrcd = open_xrcd(0)));
	struct ibv_qp *receiver = ibv_open_qp(a.context, &attr);
	CHECK(receiver && receiver->qp_num == attr.qp_num);
	connect_to(sender, attr.qp_num);
	exchange(0);
	succeeds(child);

	struct ibv_srq_init_attr_ex srq_init = {
		.attr = { 4, 1 }, .srq_type = IBV_SRQT_XRC, .pd = a.pd, .xrcd = attr.xrcd, .cq = a.cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
	};
	struct ibv_srq *srq = ibv_create_srq_ex(a.context, &srq_init);
	struct ibv_sge from = sge(a.mr, a.bytes, 5000), to = sge(a.mr, a.bytes + 5000, 5000);
	struct ibv_recv_wr recv = { .wr_id = 1, .sg_list = &to, .num_sge = 1 }, *bad_recv;
	struct ibv_send_wr send = { .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND }, *bad;
	fill(a.bytes, 5000, 1);
	CHECK(srq && !ibv_get_srq_num(srq, &send.qp_type.xrc.remote_srqn));
	CHECK(!ibv_post_srq_recv(srq, &recv, &bad_recv) && !ibv_post_send(sender, &send, &bad));
	completes(a.cq, 1, IBV_WC_SUCCESS);
	CHECK(!memcmp(a.bytes, a.bytes + 5000, 5000));
	CHECK(!ibv_destroy_qp(receiver) && !ibv_destroy_srq(srq) && !ibv_close_xrcd(attr.xrcd));
}

int main(int argc, char **argv)
{
	CASE(inherit);
	CASE(killed);
	CASE(killed_under_traffic);
	CASE(xrc);
	errx(2, "no such case");
}
