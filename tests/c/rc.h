/* An RC QP on the first device, which allows every one-sided operation. Failures end the program. */
#pragma once
#include <err.h>
#include <infiniband/verbs.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

static inline struct ibv_qp *rc_create(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	CHECK(devices && *devices);
	struct ibv_context *context = ibv_open_device(*devices);
	CHECK(context);
	ibv_free_device_list(devices);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, channel, 0);
	CHECK(pd && channel && cq);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 });
	CHECK(qp);
	return qp;
}

static inline void rc_connect(struct ibv_qp *qp, unsigned qpn)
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

static inline enum ibv_wc_status rc_poll(struct ibv_qp *qp)
{
	struct ibv_wc wc;
	int found;
	while ((found = ibv_poll_cq(qp->send_cq, 1, &wc)) == 0)
		;
	CHECK(found == 1);
	return wc.status;
}

static inline void rc_perform(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;
	wr.sg_list = &sge;
	wr.num_sge = 1;
	CHECK(!ibv_post_send(qp, &wr, &bad));
	enum ibv_wc_status status = rc_poll(qp);
	if (status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(status));
}
