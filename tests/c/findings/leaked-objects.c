/* Forgets a protection domain. */
#include "twin.h"

static void play(bool fixed)
{
	struct ibv_pd *pd = ibv_alloc_pd(a.context);
	CHECK(pd);
	if (fixed)
		CHECK(!ibv_dealloc_pd(pd));
}
