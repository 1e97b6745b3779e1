/* Prints what the functions that need no device return, to be compared between two libraries. */
#include <dlfcn.h>

#include "end.h"

/* Copies distinct bytes with a function that no installed header declares, found as NCCL finds its own. */
static void copy(const char *name, const char *version)
{
	void (*function)(void *, void *) = dlvsym(dlopen("libibverbs.so", RTLD_NOW), name, version);
	CHECK(function);
	_Alignas(8) unsigned char from[256], to[256] = { 0 };
	for (int i = 0; i < sizeof from; i++)
		from[i] = i + 1;
	function(to, from);
	for (int i = 0; i < sizeof to; i++)
		printf("%02x", to[i]);
	printf(" %s\n", name);
}

int main(void)
{
	for (int value = -1; value <= IBV_WC_TM_RNDV_INCOMPLETE + 1; value++)
		printf("%s, %s, %s\n", ibv_wc_status_str(value), ibv_node_type_str(value), ibv_port_state_str(value));
	for (int value = -1; value <= IBV_EVENT_WQ_FATAL; value++)
		puts(ibv_event_type_str(value));
	for (int rate = -1; rate < 300; rate++) {
		int mbps = ibv_rate_to_mbps(rate);
		printf("%d %d %d %d\n", mbps, ibv_rate_to_mult(rate), mbps_to_ibv_rate(mbps), mbps_to_ibv_rate(mbps + 1));
	}
	for (int multiple = -1; multiple < 500; multiple++)
		printf("%d ", mult_to_ibv_rate(multiple));
	copy("ibv_copy_qp_attr_from_kern", "IBVERBS_1.0");
	copy("ibv_copy_ah_attr_from_kern", "IBVERBS_1.1");
	copy("ibv_copy_path_rec_from_kern", "IBVERBS_1.0");
	copy("ibv_copy_path_rec_to_kern", "IBVERBS_1.0");
}
