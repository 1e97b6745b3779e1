/* Posts the receive after the message has left. RNR retries hide that. */
#include "twin.h"

static void play(bool fixed)
{
	connect_both();
	if (fixed)
		post_recv(b.qp, 2, sge(b.mr, b.bytes, 64));
	send_to_b(64);
	if (!fixed) {
		CHECK(!system("until softhca status | grep -q 'RNR NAK'; do :; done"));
		post_recv(b.qp, 2, sge(b.mr, b.bytes, 64));
	}
	completes(a.cq, 1, IBV_WC_SUCCESS);
	completes(b.cq, 2, IBV_WC_SUCCESS);
}
