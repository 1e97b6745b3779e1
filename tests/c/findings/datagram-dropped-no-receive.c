/* Sends two datagrams to one receive. */
#include "twin.h"

static void play(bool fixed)
{
	struct end from = datagram_end(), to = datagram_end();
	post_recv(to.qp, 0, sge(to.mr, to.bytes, 128));
	if (fixed)
		post_recv(to.qp, 1, sge(to.mr, to.bytes + 128, 128));
	send_datagrams(&from, &to, 2);
	completes(to.cq, 0, IBV_WC_SUCCESS);
	if (fixed)
		completes(to.cq, 1, IBV_WC_SUCCESS);
	close_end(&from);
	close_end(&to);
}
