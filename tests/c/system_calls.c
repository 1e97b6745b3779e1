/* Posts, arms and polls under a filter that kills it for any system call. The test stops the daemon
 * in between, so that it cannot fall asleep again. */
#include "end.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void allow_only_output_and_exit(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, STDOUT_FILENO, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void exchange(struct end *a, struct end *b, int id)
{
	post_recv(b->qp, id, sge(b->mr, b->bytes, 100));
	post_send(a->qp, id, IBV_WR_SEND, sge(a->mr, a->bytes, 100), NULL, 0);
}

int main(void)
{
	struct end a, b;
	make_pair(&a, &b);
	for (int id = 0; id < 4; id++)
		exchange(&a, &b, id);
	/* A verb is answered after the work that was posted before it. */
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(a.context, 1, &port));
	CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6 && getchar() == '\n');

	/* The first post wakes the daemon. */
	exchange(&a, &b, 4);
	allow_only_output_and_exit();
	for (int id = 0; id < 4; id++) {
		exchange(&a, &b, 5 + id);
		CHECK(!ibv_req_notify_cq(b.cq, 0));
		completes(a.cq, id, IBV_WC_SUCCESS);
		completes(b.cq, id, IBV_WC_SUCCESS);
	}
	_exit(write(STDOUT_FILENO, "done\n", 5) != 5);
}
