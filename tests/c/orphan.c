/* orphan polling|blocked: has work outstanding when it says "ready" and the daemon is killed. */
#include "end.h"

static struct end a, b;

static void *watch(void *unused)
{
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(a.context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	CHECK(ibv_get_async_event(a.context, &event) == -1 && errno == EIO);
	return NULL;
}

int main(int argc, char **argv)
{
	int blocked = !strcmp(argv[1], "blocked");
	make_pair(&a, &b);
	struct ibv_srq *srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_qp_init_attr init = { .send_cq = b.cq, .recv_cq = b.cq, .srq = srq, .cap = CAP, .qp_type = IBV_QPT_RC };
	struct ibv_qp *on_srq = ibv_create_qp(b.pd, &init);
	struct ibv_recv_wr wr = { .wr_id = 5 }, *bad;
	CHECK(on_srq && !ibv_post_srq_recv(srq, &wr, &bad));

	/* The SENDs find no receive, and so wait. */
	post_send(a.qp, 1, IBV_WR_SEND, sge(a.mr, a.bytes, 8), NULL, 0);
	post_send(a.qp, 2, IBV_WR_SEND, sge(a.mr, a.bytes, 8), NULL, 0);
	post_recv(a.qp, 3, sge(a.mr, a.bytes, 8));
	pthread_t watcher;
	CHECK(!blocked || (!ibv_req_notify_cq(a.cq, 0) && !pthread_create(&watcher, NULL, watch, NULL)));
	puts("ready");
	fflush(stdout);

	if (blocked) {
		struct ibv_cq *cq;
		void *cq_context;
		CHECK(!ibv_get_cq_event(a.channel, &cq, &cq_context) && cq == a.cq);
		ibv_ack_cq_events(cq, 1);
		CHECK(ibv_get_cq_event(a.channel, &cq, &cq_context) == -1);
	}
	for (int wr_id = 1; wr_id <= 3; wr_id++)
		completes(a.cq, wr_id, IBV_WC_WR_FLUSH_ERR);
	completes(b.cq, 5, IBV_WC_WR_FLUSH_ERR);
	post_send(a.qp, 4, IBV_WR_SEND, sge(a.mr, a.bytes, 8), NULL, 0);
	completes(a.cq, 4, IBV_WC_WR_FLUSH_ERR);
	CHECK(blocked ? !pthread_join(watcher, NULL) : !watch(NULL));

	CHECK(!ibv_alloc_pd(a.context) && errno == EIO);
	CHECK(!ibv_destroy_qp(on_srq) && !ibv_destroy_srq(srq));
	destroy(&a), destroy(&b);
	CHECK(!ibv_close_device(a.context) && !ibv_close_device(b.context));
	puts("cleaned up");
}
