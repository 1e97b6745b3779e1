/* Connections whose attributes a test chooses, and UD QPs. */
#include "end.h"

#define QKEY 0x11

static inline struct ibv_ah_attr own_address(struct ibv_context *context)
{
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 };
	CHECK(!ibv_query_gid(context, 1, 0, &address.grh.dgid));
	return address;
}

/* Attributes that work, for a connection to `peer`. */
static inline struct ibv_qp_attr towards(struct ibv_qp *peer)
{
	return (struct ibv_qp_attr){
		.port_num = 1, .qp_access_flags = REMOTE, .qkey = QKEY, .ah_attr = own_address(peer->context),
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp_num, .max_dest_rd_atomic = 4,
		.max_rd_atomic = 4, .min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
	};
}

/* Takes an RC or UD QP from RESET to `state`. */
static inline void bring(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr attr)
{
	static const int masks[][IBV_QPS_RTS + 1] = {
		[IBV_QPT_RC][IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPT_RC][IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPT_RC][IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
					    IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
		[IBV_QPT_UD][IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPT_UD][IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= state; attr.qp_state++)
		CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[qp->qp_type][attr.qp_state]));
}

/* Gives an end a new QP in place of its own. */
static inline void replace_qp(struct end *end, enum ibv_qp_type type, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = CAP, .qp_type = type };
	CHECK(!ibv_destroy_qp(end->qp) && (end->qp = ibv_create_qp(end->pd, &init)));
}

static inline struct end datagram_end(void)
{
	struct end end = end_on(open_device());
	replace_qp(&end, IBV_QPT_UD, end.cq);
	bring(end.qp, IBV_QPS_RTS, towards(end.qp));
	return end;
}

static inline void send_datagrams(struct end *from, struct end *to, int count)
{
	struct ibv_ah_attr address = own_address(to->context);
	struct ibv_sge bytes = sge(from->mr, from->bytes, 64);
	struct ibv_send_wr wr = {
		.sg_list = &bytes, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
		.wr.ud = { ibv_create_ah(from->pd, &address), to->qp->qp_num, QKEY },
	}, *bad;
	CHECK(wr.wr.ud.ah);
	while (count--) {
		CHECK(!ibv_post_send(from->qp, &wr, &bad));
		completes(from->cq, 0, IBV_WC_SUCCESS);
	}
	CHECK(!ibv_destroy_ah(wr.wr.ud.ah));
}

/* Leaves nothing behind. */
static inline void close_end(struct end *end)
{
	destroy(end);
	CHECK(!ibv_close_device(end->context));
}
