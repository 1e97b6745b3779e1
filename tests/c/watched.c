/* watched none|overflow|race|uninitialised: a threaded program for sanitizers and memcheck.
 *
 * Senders share a QP. Each request is a heap object that only its completion hands to the thread
 * that frees it, and all data arrives in memory that the program never wrote. */
#include "end.h"

enum { SENDERS = 2, EACH = 6, LENGTH = 3000 };

struct request {
	struct ibv_mr *mr;
	char *bytes;
};

static struct end a, b;
static const char *bug;
static int sent;

static struct request *new_request(struct end *end)
{
	struct request *request = malloc(sizeof *request);
	request->bytes = malloc(LENGTH + 1);
	CHECK(request->mr = ibv_reg_mr(end->pd, request->bytes, LENGTH + 1, IBV_ACCESS_LOCAL_WRITE));
	return request;
}

static void *send_all(void *unused)
{
	for (int i = 0; i < EACH; i++) {
		struct request *request = new_request(&a);
		if (i % 2 == 0)
			fill(request->bytes, LENGTH, 1);
		post_send(a.qp, (uintptr_t)request, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_SEND,
			  sge(request->mr, request->bytes, LENGTH), b.bytes, b.mr->rkey);
	}
	if (!strcmp(bug, "race"))
		sent++;
	return NULL;
}

static void finish(struct ibv_wc wc)
{
	struct request *request = (void *)wc.wr_id;
	CHECK(wc.status == IBV_WC_SUCCESS);
	for (int i = 0; i < LENGTH; i++)
		CHECK(request->bytes[i] == b.bytes[i]);
	if (!strcmp(bug, "uninitialised") && wc.opcode == IBV_WC_RECV && request->bytes[LENGTH] == 7)
		puts("the byte after the message is 7");
	if (!strcmp(bug, "overflow"))
		request->bytes[LENGTH + 1] = 0;
	CHECK(!ibv_dereg_mr(request->mr));
	free(request->bytes);
	free(request);
}

static void *receive_all(void *unused)
{
	for (int left = SENDERS * EACH / 2; left;) {
		struct ibv_wc wc;
		struct ibv_cq *cq;
		void *cq_context;
		CHECK(!ibv_req_notify_cq(b.cq, 0));
		if (ibv_poll_cq(b.cq, 1, &wc)) {
			finish(wc);
			left--;
		} else {
			CHECK(!ibv_get_cq_event(b.channel, &cq, &cq_context));
			ibv_ack_cq_events(cq, 1);
		}
	}
	return NULL;
}

int main(int argc, char **argv)
{
	bug = argv[1];
	make_pair(&a, &b);
	fill(b.bytes, LENGTH, 1);
	pthread_t threads[SENDERS + 1];
	for (int i = 0; i <= SENDERS; i++)
		CHECK(!pthread_create(&threads[i], NULL, i ? send_all : receive_all, NULL));
	for (int i = 0; i < SENDERS * EACH / 2; i++) {
		struct request *request = new_request(&b);
		post_recv(b.qp, (uintptr_t)request, sge(request->mr, request->bytes, LENGTH + 1));
	}
	for (int i = 0; i < SENDERS * EACH; i++)
		finish(next_wc(a.cq));
	if (!strcmp(bug, "race"))
		sent++;
	for (int i = 0; i <= SENDERS; i++)
		CHECK(!pthread_join(threads[i], NULL));

	/* A WRITE makes no completion at its target. */
	char *target = malloc(LENGTH);
	struct ibv_mr *mr = ibv_reg_mr(b.pd, target, LENGTH, ACCESS);
	CHECK(mr && rdma(&a, IBV_WR_RDMA_WRITE, LENGTH, target, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!memcmp(target, a.bytes, LENGTH) && !ibv_dereg_mr(mr));
	free(target);
	destroy(&a), destroy(&b);
	CHECK(!ibv_close_device(a.context) && !ibv_close_device(b.context));
}
