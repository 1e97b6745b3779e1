/* A child overwrites its own rings while its parent moves data. Only the child's QPs may fail. */
#include "end.h"

/* Rewrites one word in `rarity` of the memory shared with the daemon, doorbells included. */
static void scribble(int rarity)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int found = 0;
	while (fgets(line, sizeof line, maps)) {
		uint64_t *word, *end;
		if (!strstr(line, "/memfd:softhca") || sscanf(line, "%p-%p", (void **)&word, (void **)&end) != 2)
			continue;
		for (found++; word < end; word++)
			if (lrand48() % rarity == 0)
				*word = rarity == 1 ? UINT64_MAX : lrand48() % 2 ? *word + lrand48() % 4 : *word ^ 1ull << lrand48() % 64;
	}
	CHECK(found);
	fclose(maps);
}

static enum ibv_qp_state state(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

static void misbehave(int round)
{
	struct end a, b;
	srand48(round);
	make_pair(&a, &b);
	/* Well-formed requests are in every slot, so that small changes get far. */
	for (int i = 0; i < 16; i++) {
		post_recv(b.qp, i, sge(b.mr, b.bytes, 5000));
		CHECK(rdma(&a, i % 5, 5000, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
	}
	for (int pass = 0; pass < 20; pass++) {
		scribble(2 + round * 3);
		/* A control verb wakes the daemon. */
		state(a.qp);
	}
	do
		scribble(1);
	while (state(a.qp) != IBV_QPS_ERR);
}

int main(void)
{
	int go[2], status;
	CHECK(!pipe(go));
	/* Forked before the parent has rings, which the child would otherwise share. */
	pid_t child = fork();
	if (!child) {
		CHECK(read(go[0], &status, 1) == 1);
		for (int round = 0; round < 20; round++) {
			if (!fork())
				misbehave(round), _exit(0);
			CHECK(wait(&status) > 0 && status == 0);
		}
		_exit(0);
	}
	struct end a, b;
	make_pair(&a, &b);
	CHECK(write(go[1], "", 1) == 1);
	for (int round = 0, running = 1; running; round++) {
		running = !waitpid(child, &status, WNOHANG);
		fill(a.bytes, BYTES, round);
		CHECK(rdma(&a, IBV_WR_RDMA_WRITE, BYTES, b.bytes, b.mr->rkey) == IBV_WC_SUCCESS);
		CHECK(!memcmp(a.bytes, b.bytes, BYTES));
	}
	CHECK(status == 0);
}
