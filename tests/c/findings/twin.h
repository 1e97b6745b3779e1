/* Each program here has one bug. With the argument "fixed" it is its corrected twin. */
#include <stdbool.h>

#include "../tuned.h"

static struct end a, b;

static void play(bool fixed);

static inline void connect_both(void)
{
	bring(a.qp, IBV_QPS_RTS, towards(b.qp));
	bring(b.qp, IBV_QPS_RTS, towards(a.qp));
}

/* Sends the first `length` bytes of a's buffer. */
static inline void send_to_b(uint32_t length)
{
	post_send(a.qp, 1, IBV_WR_SEND, sge(a.mr, a.bytes, length), NULL, 0);
}

int main(int argc, char **argv)
{
	a = end_on(open_device()), b = end_on(open_device());
	play(argc == 2 && !strcmp(argv[1], "fixed"));
	close_end(&a);
	close_end(&b);
	return 0;
}
