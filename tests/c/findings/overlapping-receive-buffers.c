/* Spaces its receives by less than their length. */
#include "twin.h"

static void play(bool fixed)
{
	connect_both();
	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 2; i++)
			post_recv(b.qp, i, sge(b.mr, b.bytes + i * (fixed ? 64 : 63), 64));
		for (int i = 0; i < 2; i++) {
			send_to_b(8);
			completes(a.cq, 1, IBV_WC_SUCCESS);
			completes(b.cq, i, IBV_WC_SUCCESS);
		}
	}
}
