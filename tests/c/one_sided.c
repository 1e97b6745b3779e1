/* one_sided ROLE [UID]: WRITE, READ and fetch-add on the memory of a process that does nothing.
 *
 * A `target` and an `initiator` each print their address and read the other's from standard input.
 * `both` plays the two roles in one process. With a UID it first becomes that user. */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static struct { uint64_t counter; char text[56]; } memory, scratch;
static struct ibv_qp *qp;

static void connect_to(unsigned qpn)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qpn, .min_rnr_timer = 12,
		.max_dest_rd_atomic = 1, .max_rd_atomic = 1, .timeout = 14, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
	};
	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			     IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void perform(struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;
	struct ibv_wc wc;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	CHECK(!ibv_post_send(qp, &wr, &bad));
	while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
		;
	CHECK(wc.status == IBV_WC_SUCCESS);
}

static void initiate(uint64_t address, unsigned rkey)
{
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, &scratch, sizeof scratch, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	struct ibv_sge all = { (uintptr_t)&scratch, sizeof scratch, mr->lkey }, word = { all.addr, 8, all.lkey };
	scratch = (typeof(scratch)){ 40, "written" };
	perform((struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { address, rkey } }, all);
	perform((struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = { address, 2, 0, rkey } }, word);
	memset(&scratch, 0, sizeof scratch);
	perform((struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { address, rkey } }, all);
	printf("read back %s %lu\n", scratch.text, scratch.counter);
}

/* A place for a breakpoint. */
void connected(void) {}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc > 2)
		CHECK(!setgid(atoi(argv[2])) && !setuid(atoi(argv[2])));
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && *devices);
	struct ibv_context *context = ibv_open_device(*devices);
	CHECK(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	CHECK(pd && cq);
	struct ibv_mr *mr = ibv_reg_mr(pd, &memory, sizeof memory, ACCESS);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 0, 1, 0, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 });
	CHECK(mr && qp);

	unsigned qpn = qp->qp_num, rkey = mr->rkey;
	uint64_t address = (uintptr_t)&memory;
	if (strcmp(argv[1], "both")) {
		printf("address %x %x %lx\n", qpn, rkey, address);
		CHECK(scanf("%x %x %lx", &qpn, &rkey, &address) == 3);
	}
	connect_to(qpn);
	connected();
	if (strcmp(argv[1], "target"))
		initiate(address, rkey);
	if (strcmp(argv[1], "initiator"))
		printf("holds %s %lu\n", memory.text, memory.counter);
	ibv_free_device_list(devices);
	return 0;
}
