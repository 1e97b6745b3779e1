// Handles two failures, and mishandles three.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <unistd.h>

static char memory[64];

// Every registration goes through here, so only the whole stack tells their sites apart.
static struct ibv_mr *pin(struct ibv_pd *pd)
{
	return ibv_reg_mr(pd, memory, sizeof memory, 0);
}

int main(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_port_attr port;

	ibv_query_port(context, 1, &port);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	if (!pd)
		return -1;
	for (int i = 0; i < 3; i++)
		if (!pin(pd))
			return 1;
	printf("%x\n", pin(pd)->lkey);
	if (!ibv_create_cq(context, 1, NULL, NULL, 0))
		pause();
}
