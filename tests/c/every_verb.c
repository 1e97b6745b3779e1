// Calls every verb that a rule can fail, and stops at the first failure with its name and errno.
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#include "loopback.h"

static void check(const char *verb, int error)
{
	if (error) {
		fprintf(stderr, "%s: %s\n", verb, strerror(error));
		exit(1);
	}
}

// The three ways in which verbs report an error.
#define MAKE(verb, ...) ({ __auto_type made = verb(__VA_ARGS__); check(#verb, made ? 0 : errno); made; })
#define CALL(verb, ...) check(#verb, verb(__VA_ARGS__))
#define CALL_ERRNO(verb, ...) check(#verb, verb(__VA_ARGS__) ? errno : 0)

static char memory[4096];

static void data_path(struct ibv_context *context, struct ibv_pd *pd, union ibv_gid gid)
{
	struct ibv_mr *mr = MAKE(ibv_reg_mr, pd, memory, sizeof memory, IBV_ACCESS_ON_DEMAND);
	struct ibv_sge sge = { (uintptr_t)memory, 8, mr->lkey };
	CALL(ibv_advise_mr, pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1);
	CALL(ibv_dereg_mr, mr);
	mr = MAKE(ibv_reg_mr, pd, memory, sizeof memory, 0);
	CALL_ERRNO(ibv_rereg_mr, mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_MW_BIND);

	struct ibv_comp_channel *channel = MAKE(ibv_create_comp_channel, context);
	struct ibv_cq *cq = MAKE(ibv_create_cq, context, 8, NULL, channel, 0);
	CALL(ibv_resize_cq, cq, 32);
	CALL(ibv_req_notify_cq, cq, 0);
	struct ibv_qp *qp = loopback_create(pd, cq);
	check("ibv_create_qp", qp ? 0 : errno);
	check("ibv_modify_qp", loopback_connect(qp, gid));
	CALL(ibv_query_qp, qp, &(struct ibv_qp_attr){}, IBV_QP_STATE, &(struct ibv_qp_init_attr){});

	struct ibv_recv_wr receive = {}, *bad_receive = NULL;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send = NULL;
	int error = ibv_post_recv(qp, &receive, &bad_receive);
	assert(bad_receive == (error ? &receive : NULL));
	check("ibv_post_recv", error);
	error = ibv_post_send(qp, &send, &bad_send);
	assert(bad_send == (error ? &send : NULL));
	check("ibv_post_send", error);
	CALL_ERRNO(ibv_get_cq_event, channel, &cq, &(void *){ NULL });
	ibv_ack_cq_events(cq, 1);
	int polled = ibv_poll_cq(cq, 1, &(struct ibv_wc){});
	check("ibv_poll_cq", polled < 0 ? errno : 0);

	struct ibv_mw *mw = MAKE(ibv_alloc_mw, pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = { mr, (uintptr_t)memory, 8, IBV_ACCESS_REMOTE_READ } };
	CALL(ibv_bind_mw, qp, mw, &bind);
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_async_event drained;
	CALL(ibv_modify_qp, qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
	CALL_ERRNO(ibv_get_async_event, context, &drained);
	ibv_ack_async_event(&drained);
	CALL(ibv_destroy_qp, qp);
	CALL(ibv_dealloc_mw, mw);
	CALL(ibv_dereg_mr, mr);
	CALL(ibv_destroy_cq, cq);
	CALL(ibv_destroy_comp_channel, channel);
}

static void other_objects(struct ibv_context *context, struct ibv_pd *pd, union ibv_gid gid)
{
	CALL(ibv_free_dm, MAKE(ibv_alloc_dm, context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	struct ibv_ah_attr address = { .is_global = 1, .port_num = 1, .grh.dgid = gid };
	CALL(ibv_destroy_ah, MAKE(ibv_create_ah, pd, &address));

	struct ibv_srq_init_attr shared = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct ibv_srq *srq = MAKE(ibv_create_srq, pd, &shared);
	CALL(ibv_post_srq_recv, srq, &(struct ibv_recv_wr){}, &(struct ibv_recv_wr *){ NULL });
	CALL(ibv_modify_srq, srq, &shared.attr, IBV_SRQ_LIMIT);
	CALL(ibv_query_srq, srq, &shared.attr);
	CALL(ibv_destroy_srq, srq);

	struct ibv_cq *cq = MAKE(ibv_create_cq, context, 8, NULL, NULL, 0);
	struct ibv_qp_init_attr datagrams = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_UD };
	struct ibv_qp *qp = MAKE(ibv_create_qp, pd, &datagrams);
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	CALL(ibv_attach_mcast, qp, &group, 0xc001);
	CALL(ibv_detach_mcast, qp, &group, 0xc001);
	CALL(ibv_destroy_qp, qp);
	CALL(ibv_destroy_cq, cq);

	struct ibv_xrcd_init_attr domain = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT };
	struct ibv_xrcd *xrcd = MAKE(ibv_open_xrcd, context, &domain);
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd };
	qp = MAKE(ibv_create_qp_ex, context, &target);
	struct ibv_qp_open_attr again = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qp->qp_num,
		.xrcd = xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};
	CALL(ibv_destroy_qp, MAKE(ibv_open_qp, context, &again));
	CALL(ibv_destroy_qp, qp);
	CALL(ibv_close_xrcd, xrcd);
}

static struct rdma_cm_id *await(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	CALL_ERRNO(rdma_get_cm_event, channel, &event);
	assert(event->event == type);
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void connections(void)
{
	struct rdma_event_channel *channel = MAKE(rdma_create_event_channel);
	struct sockaddr_in ip = { AF_INET, htons(7471), { htonl(INADDR_LOOPBACK) } };
	struct rdma_conn_param parameters = { .qp_num = 0x123 };
	struct rdma_cm_id *listener, *client, *member;

	CALL_ERRNO(rdma_create_id, channel, &listener, NULL, RDMA_PS_TCP);
	CALL_ERRNO(rdma_set_option, listener, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0 }, 1);
	ip.sin_port = 0;
	CALL_ERRNO(rdma_bind_addr, listener, (struct sockaddr *)&ip);
	CALL_ERRNO(rdma_listen, listener, 1);
	ip.sin_port = rdma_get_src_port(listener);
	for (int accept = 0; accept < 2; accept++) {
		CALL_ERRNO(rdma_create_id, channel, &client, NULL, RDMA_PS_TCP);
		CALL_ERRNO(rdma_resolve_addr, client, NULL, (struct sockaddr *)&ip, 1000);
		CALL_ERRNO(rdma_resolve_route, await(channel, RDMA_CM_EVENT_ADDR_RESOLVED), 1000);
		CALL_ERRNO(rdma_connect, await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED), &parameters);
		struct rdma_cm_id *server = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
		if (!accept) {
			CALL_ERRNO(rdma_reject, server, NULL, 0);
			CALL_ERRNO(rdma_destroy_id, await(channel, RDMA_CM_EVENT_REJECTED));
			continue;
		}
		CALL_ERRNO(rdma_accept, server, &parameters);
		await(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
		CALL_ERRNO(rdma_notify, server, IBV_EVENT_COMM_EST);
		CALL_ERRNO(rdma_disconnect, await(channel, RDMA_CM_EVENT_ESTABLISHED));
	}

	struct sockaddr_in group = { AF_INET, 0, { inet_addr("239.0.0.1") } };
	ip.sin_port = 0;
	CALL_ERRNO(rdma_create_id, channel, &member, NULL, RDMA_PS_UDP);
	CALL_ERRNO(rdma_migrate_id, member, MAKE(rdma_create_event_channel));
	CALL_ERRNO(rdma_bind_addr, member, (struct sockaddr *)&ip);
	CALL_ERRNO(rdma_join_multicast, member, (struct sockaddr *)&group, NULL);
	CALL_ERRNO(rdma_leave_multicast, member, (struct sockaddr *)&group);
}

int main(void)
{
	struct ibv_context *context = MAKE(ibv_open_device, MAKE(ibv_get_device_list, NULL)[0]);
	union ibv_gid gid;

	CALL(ibv_query_device, context, &(struct ibv_device_attr){});
	CALL(ibv_query_port, context, 1, &(struct ibv_port_attr){});
	CALL_ERRNO(ibv_query_gid, context, 1, 0, &gid);
	CALL_ERRNO(ibv_query_pkey, context, 1, 0, &(__be16){ 0 });

	struct ibv_pd *pd = MAKE(ibv_alloc_pd, context);
	data_path(context, pd, gid);
	other_objects(context, pd, gid);
	CALL(ibv_dealloc_pd, pd);
	connections();
}
