/* crashes bystander    verifies WRITEs and READs until its input ends, and answers each line
 * crashes victims N    starts N bystanders in turn, and kills each at a random moment */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rc.h"

static unsigned sent[1 << 15], target[1 << 15], fetched[1 << 15];

static struct ibv_mr *reg(struct ibv_qp *qp, void *memory)
{
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, memory, sizeof sent, ACCESS);
	CHECK(mr);
	return mr;
}

static struct ibv_sge whole(struct ibv_mr *mr)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, mr->length, mr->lkey };
}

static int bystander(int in, int out)
{
	struct ibv_qp *qp = rc_create();
	struct ibv_sge from = whole(reg(qp, sent)), to = whole(reg(qp, fetched));
	struct ibv_send_wr wr = { .wr.rdma = { (uintptr_t)target, reg(qp, target)->rkey } };
	rc_connect(qp, qp->qp_num);
	for (unsigned word = getpid(), round = 0;; round++) {
		for (size_t i = 0; i < sizeof sent / sizeof *sent; i++)
			sent[i] = word++;
		wr.opcode = IBV_WR_RDMA_WRITE;
		rc_perform(qp, wr, from);
		wr.opcode = IBV_WR_RDMA_READ;
		rc_perform(qp, wr, to);
		CHECK(!memcmp(sent, target, sizeof sent) && !memcmp(sent, fetched, sizeof sent));
		if (round == 0)
			dprintf(out, "busy\n");
		char line[64];
		if (poll(&(struct pollfd){ in, POLLIN }, 1, 0) == 1) {
			int length = read(in, line, sizeof line);
			if (length <= 0)
				return 0;
			dprintf(out, "verified %.*s", length, line);
		}
	}
}

static int victims(int count)
{
	while (count--) {
		int busy[2], status;
		CHECK(!pipe(busy));
		pid_t victim = fork();
		if (victim == 0)
			exit(bystander(-1, busy[1]));
		close(busy[1]);
		/* Half die while they set up, and half with work in flight. */
		if (count % 2)
			CHECK(read(busy[0], &status, 1) == 1);
		usleep(rand() % (count % 2 ? 300 : 1500));
		CHECK(!kill(victim, SIGKILL) && waitpid(victim, &status, 0) == victim);
		CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
		close(busy[0]);
	}
	return 0;
}

int main(int argc, char **argv)
{
	return strcmp(argv[1], "victims") ? bystander(0, 1) : victims(atoi(argv[2]));
}
