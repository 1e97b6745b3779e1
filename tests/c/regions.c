/* regions CASE: registration of memory that only C can make. */
#include "end.h"

static struct end a, b;
static size_t page;

static char *map(size_t length, int protection, int flags, int fd)
{
	char *start = mmap(NULL, length, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
	CHECK(start != MAP_FAILED);
	return start;
}

static int sized(int fd)
{
	CHECK(fd >= 0 && !ftruncate(fd, 4 * page));
	return fd;
}

static void round_trip(char *start, struct ibv_mr *mr)
{
	CHECK(mr);
	fill(a.bytes, 5000, (uintptr_t)start >> 4);
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 5000, start, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!memcmp(start, a.bytes, 5000));
	fill(start, 5000, 99);
	CHECK(rdma(&a, IBV_WR_RDMA_READ, 5000, start, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(!memcmp(start, a.bytes, 5000));
}

static void refusals(void)
{
	make_pair(&a, &b);
	char *start = map(5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1);
	CHECK(!mprotect(start + page, page, PROT_READ) && !munmap(start + 2 * page, page));
	CHECK(!mprotect(start + 4 * page, page, PROT_NONE));

	CHECK(ibv_reg_mr(b.pd, start, page, ACCESS));
	CHECK(!ibv_reg_mr(b.pd, start, page + 1, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_reg_mr(b.pd, start, 4 * page, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(b.pd, start + 4 * page, 1, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(b.pd, NULL, 8, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(b.pd, start, SIZE_MAX, 0) && errno == EINVAL);
	CHECK(!ibv_reg_mr(b.pd, start, page, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);

	struct ibv_mr *mr = ibv_reg_mr(b.pd, start, 2 * page, IBV_ACCESS_REMOTE_READ);
	CHECK(mr && rdma(&a, IBV_WR_RDMA_READ, 100, start + page - 50, mr->rkey) == IBV_WC_SUCCESS);
	CHECK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS) == IBV_REREG_MR_ERR_CMD);
	CHECK(errno == EFAULT);
}

static void kinds(void)
{
	static char zeroed[5001], initialised[5001] = "data";
	char stack[5001];
	const int read_write = PROT_READ | PROT_WRITE;
	make_pair(&a, &b);
	int file = sized(open("file", O_RDWR | O_CREAT, 0600)), memory = sized(memfd_create("test", 0));
	int closed = sized(memfd_create("closed", 0));
	char *starts[] = {
		zeroed, initialised, stack,
		map(4 * page, read_write, MAP_SHARED, -1),
		map(4 * page, read_write, MAP_SHARED, file),
		map(4 * page, read_write, MAP_PRIVATE, file),
		map(4 * page, read_write, MAP_SHARED, memory) + page,
		map(4 * page, read_write, MAP_SHARED, closed),
	};
	close(closed);
	for (int i = 0; i < sizeof starts / sizeof *starts; i++)
		round_trip(starts[i] + 1, ibv_reg_mr(b.pd, starts[i] + 1, 5000, ACCESS));
}

static void vanished(void)
{
	for (int kind = 0; kind < 6; kind++) {
		make_pair(&a, &b);
		int fd = kind / 2 == 0 ? -1 : sized(kind / 2 == 1 ? memfd_create("test", 0) : open("file", O_RDWR | O_CREAT, 0600));
		char *start = map(4 * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
		struct ibv_mr *mr = ibv_reg_mr(b.pd, start, 4 * page, ACCESS);
		round_trip(start, mr);
		CHECK(fd < 0 ? !munmap(start, 4 * page) : !ftruncate(fd, 0));
		CHECK(rdma(&a, kind % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 5000, start, mr->rkey) != IBV_WC_SUCCESS);
	}
}

static int is_resident(char *start)
{
	unsigned char state;
	CHECK(!mincore(start, 1, &state));
	return state & 1;
}

static int advise(struct ibv_mr *mr, enum ibv_advise_mr_advice advice, char *start)
{
	struct ibv_sge range = sge(mr, start, page);
	return ibv_advise_mr(b.pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);
}

static void on_demand(void)
{
	make_pair(&a, &b);
	char *start = map(8 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1), *hole = start + 2 * page;
	CHECK(!munmap(hole, 2 * page));
	struct ibv_mr *mr = ibv_reg_mr(b.pd, start, 6 * page, ACCESS | IBV_ACCESS_ON_DEMAND);
	CHECK(mr && !advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, start) && !is_resident(start));
	CHECK(!advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, start) && is_resident(start));
	CHECK(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH, hole) == EFAULT);
	CHECK(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH, start + 6 * page) == EFAULT);
	CHECK(advise(b.mr, IBV_ADVISE_MR_ADVICE_PREFETCH, b.bytes));

	const int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	CHECK(mmap(hole, 2 * page, PROT_READ | PROT_WRITE, fixed, -1, 0) == hole);
	round_trip(hole, mr);

	struct ibv_mr *implicit = ibv_reg_mr(b.pd, NULL, SIZE_MAX, ACCESS | IBV_ACCESS_ON_DEMAND);
	round_trip(malloc(1 << 20), implicit);
	CHECK(!munmap(hole, 2 * page));
	CHECK(rdma(&a, IBV_WR_RDMA_WRITE, 8, hole, implicit->rkey) != IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	page = sysconf(_SC_PAGESIZE);
	CASE(refusals);
	CASE(kinds);
	CASE(vanished);
	CASE(on_demand);
	errx(2, "no such case");
}
