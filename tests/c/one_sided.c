/* one_sided ROLE [UID]: WRITE, READ and fetch-add on the memory of a process that does nothing.
 *
 * A `target` and an `initiator` each print their address and read the other's from standard input.
 * `both` plays the two roles in one process. With a UID it first becomes that user. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rc.h"

static struct { uint64_t counter; char text[56]; } memory, scratch;
static struct ibv_qp *qp;

static void initiate(uint64_t address, unsigned rkey)
{
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, &scratch, sizeof scratch, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	struct ibv_sge all = { (uintptr_t)&scratch, sizeof scratch, mr->lkey }, word = { all.addr, 8, all.lkey };
	scratch = (typeof(scratch)){ 40, "written" };
	rc_perform(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { address, rkey } }, all);
	rc_perform(qp, (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = { address, 2, 0, rkey } }, word);
	memset(&scratch, 0, sizeof scratch);
	rc_perform(qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { address, rkey } }, all);
	printf("read back %s %lu\n", scratch.text, scratch.counter);
}

/* A place for a breakpoint. */
void connected(void) {}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc > 2)
		CHECK(!setgid(atoi(argv[2])) && !setuid(atoi(argv[2])));
	qp = rc_create();
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, &memory, sizeof memory, ACCESS);
	CHECK(mr);

	unsigned qpn = qp->qp_num, rkey = mr->rkey;
	uint64_t address = (uintptr_t)&memory;
	if (strcmp(argv[1], "both")) {
		printf("address %x %x %lx\n", qpn, rkey, address);
		CHECK(scanf("%x %x %lx", &qpn, &rkey, &address) == 3);
	}
	rc_connect(qp, qpn);
	connected();
	if (strcmp(argv[1], "target"))
		initiate(address, rkey);
	if (strcmp(argv[1], "initiator"))
		printf("holds %s %lu\n", memory.text, memory.counter);
	return 0;
}
