/* One end of an RC connection, and the checks that the C tests share. */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s:%d: %s", __FILE__, __LINE__, #condition))
#define CASE(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0

#define REMOTE (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE)
#define BYTES 16384
#define CAP { .max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 2, .max_recv_sge = 2, .max_inline_data = 32 }

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes;
};

static inline struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	CHECK(context);
	ibv_free_device_list(devices);
	return context;
}

static inline struct end end_on(struct ibv_context *context)
{
	struct end end = { .context = context, .bytes = calloc(1, BYTES) };
	CHECK(end.pd = ibv_alloc_pd(context));
	CHECK(end.channel = ibv_create_comp_channel(context));
	CHECK(end.cq = ibv_create_cq(context, 64, end.bytes, end.channel, 0));
	CHECK(end.mr = ibv_reg_mr(end.pd, end.bytes, BYTES, ACCESS));
	struct ibv_qp_init_attr init = { .send_cq = end.cq, .recv_cq = end.cq, .cap = CAP, .qp_type = IBV_QPT_RC };
	CHECK(end.qp = ibv_create_qp(end.pd, &init));
	return end;
}

/* Leaves the context open. */
static inline void destroy(struct end *end)
{
	CHECK(!ibv_destroy_qp(end->qp) && !ibv_dereg_mr(end->mr) && !ibv_destroy_cq(end->cq));
	CHECK(!ibv_destroy_comp_channel(end->channel) && !ibv_dealloc_pd(end->pd));
	free(end->bytes);
}

/* Sets only the attributes that each step needs, so that memcheck sees a library that reads more. */
static inline void connect_to(struct ibv_qp *qp, uint32_t peer)
{
	struct ibv_qp_attr attr;
	attr.qp_state = IBV_QPS_INIT, attr.pkey_index = 0, attr.port_num = 1, attr.qp_access_flags = REMOTE;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));

	attr.qp_state = IBV_QPS_RTR, attr.path_mtu = IBV_MTU_1024, attr.dest_qp_num = peer, attr.rq_psn = 0;
	attr.max_dest_rd_atomic = 4, attr.min_rnr_timer = 12;
	attr.ah_attr = (struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh.hop_limit = 1 };
	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	int responder = qp->qp_type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			     IBV_QP_RQ_PSN | responder));
	if (qp->qp_type == IBV_QPT_XRC_RECV)
		return;

	attr.qp_state = IBV_QPS_RTS, attr.sq_psn = 0, attr.max_rd_atomic = 4;
	attr.timeout = 14, attr.retry_cnt = 7, attr.rnr_retry = 7;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
			     IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
}

static inline void make_pair(struct end *a, struct end *b)
{
	*a = end_on(open_device()), *b = end_on(open_device());
	connect_to(a->qp, b->qp->qp_num);
	connect_to(b->qp, a->qp->qp_num);
}

static inline struct ibv_sge sge(struct ibv_mr *mr, void *start, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)start, length, mr->lkey };
}

static inline struct ibv_wc next_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;
	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		;
	CHECK(count == 1);
	return wc;
}

static inline struct ibv_wc completes(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_wc(cq);
	if (wc.wr_id != wr_id || wc.status != status)
		errx(1, "expected %lu to end with %s, got %lu with %s", wr_id, ibv_wc_status_str(status),
		     wc.wr_id, ibv_wc_status_str(wc.status));
	return wc;
}

static inline void post_recv(struct ibv_qp *qp, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad;
	CHECK(!ibv_post_recv(qp, &wr, &bad));
}

static inline void post_send(struct ibv_qp *qp, uint64_t wr_id, enum ibv_wr_opcode opcode,
			     struct ibv_sge sge, void *remote, uint32_t rkey)
{
	struct ibv_send_wr wr = {
		.wr_id = wr_id, .sg_list = &sge, .num_sge = 1, .opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { (uintptr_t)remote, rkey },
	}, *bad;
	CHECK(!ibv_post_send(qp, &wr, &bad));
}

/* Moves the first `length` bytes of the end's buffer to or from the peer. */
static inline enum ibv_wc_status rdma(struct end *end, enum ibv_wr_opcode opcode, uint32_t length,
				      void *remote, uint32_t rkey)
{
	post_send(end->qp, 0, opcode, sge(end->mr, end->bytes, length), remote, rkey);
	return next_wc(end->cq).status;
}

static inline void fill(char *bytes, size_t length, int seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (i * 7 + i / 251 + seed) | 1;
}
