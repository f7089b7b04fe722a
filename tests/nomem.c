// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Every allocation and user copy behind each call fails in turn: the first, then the second, until
 * the call gets through untouched. What a failure leaks is left for kmemleak to find.
 */

#include <poll.h>
#include <pthread.h>

#include "source.h"
#include "system.h"

#define DEBUGFS	"/sys/kernel/debug"

/* Refills of the kernel's caches come and go among the points, and would let one try miss some. */
#define TRIES	8

/* The state of one sweep over a call's points of failure. */
FIXTURE(nomem) {
	/* Held, or each try would register the probes again and wait for RCU. */
	int device;
	int control;
	/* How many slab allocations fail in a row. */
	int times;
	int calls;
	int refusals;
	/* Calls in a row that ended before their failure came. */
	int spared;
	bool may_fail_twice;
	bool is_over;
};

FIXTURE_SETUP(nomem)
{
	self->device = open_device();
	self->control = open("/proc/thread-self/fail-nth", O_RDWR);
	if (self->control < 0)
		SKIP(return, "the kernel lacks CONFIG_FAULT_INJECTION: use `make torture`");
	write_file(DEBUGFS "/failslab/ignore-gfp-wait", "N");
	write_file(DEBUGFS "/failslab/verbose", "0");
	write_file(DEBUGFS "/failslab/task-filter", "Y");
	write_file(DEBUGFS "/failslab/times", "0");
	write_file(DEBUGFS "/failslab/probability", "100");
	write_file("/proc/thread-self/make-it-fail", "1");
	self->times = open(DEBUGFS "/failslab/times", O_WRONLY);
	write_file(DEBUGFS "/fail_page_alloc/ignore-gfp-wait", "N");
	write_file(DEBUGFS "/fail_page_alloc/ignore-gfp-highmem", "N");
	write_file(DEBUGFS "/fail_page_alloc/min-order", "0");
	write_file(DEBUGFS "/fail_page_alloc/verbose", "0");
	write_file(DEBUGFS "/fail_usercopy/verbose", "0");
}

FIXTURE_TEARDOWN(nomem)
{
	write_file(DEBUGFS "/failslab/probability", "0");
	TH_LOG("%d calls, %d refusals", self->calls, self->refusals);
	EXPECT_LT(TRIES, self->calls);
}

static void set(int control, int value)
{
	char text[16];

	while (write(control, text, sprintf(text, "%d", value)) < 0)
		MUST(errno == EFAULT);
}

static void arm(FIXTURE_DATA(nomem) *sweep)
{
	/* In half of the tries the next allocation fails as well, since kvrealloc() tries again. */
	sweep->may_fail_twice = sweep->calls % 2;
	/* The second write is a point too. */
	set(sweep->control, sweep->calls++ / TRIES + 2);
	set(sweep->times, sweep->may_fail_twice ? 2 : 0);
}

static int disarm(FIXTURE_DATA(nomem) *sweep, int result)
{
	char left[16];
	bool is_spared;

	/* If the failure is still to come, it may hit these calls. */
	is_spared = pread(sweep->control, left, sizeof(left), 0) < 0 || left[0] != '0';
	set(sweep->times, 0);
	set(sweep->control, 0);
	sweep->spared = is_spared ? sweep->spared + 1 : 0;
	sweep->is_over = sweep->spared == TRIES;
	if (result < 0) {
		errno = -result;
		MUST(!is_spared && (result == -ENOMEM || result == -EFAULT));
		sweep->refusals++;
	}
	return result;
}

/* Evaluates @call, which gives a negative errno or not, with the sweep's next point failing. */
#define WITH_NEXT_FAILURE(call)	(arm(self), disarm(self, call))

static int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[256];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += !!strstr(line, "vsched");
	fclose(maps);
	return count;
}

/* Linux may need memory to unmap, so after two failures a mapping can stay until the process ends. */
static void expect_no_new_mapping(FIXTURE_DATA(nomem) *sweep, int *mappings)
{
	int earlier = *mappings;

	*mappings = count_mappings();
	MUST(*mappings == earlier || sweep->may_fail_twice);
}

static void run_a_task(struct member *m)
{
	struct vsched_task task = {};

	enrol(m);
	wake(m, &task);
	MUST(next_task(m, NULL) == &task);
}

static int try_to_open(void)
{
	int fd = open("/dev/vsched", O_RDWR);

	return fd < 0 ? -errno : fd;
}

static void *enrol_and_exit(void *member)
{
	enrol(member);
	return NULL;
}

TEST_F_TIMEOUT(nomem, first_open, LONG_TIMEOUT)
{
	close(self->device);
	while (!self->is_over) {
		int fd = WITH_NEXT_FAILURE(try_to_open());
		struct member m;
		pthread_t thread;

		/* Only a probe sees a carrier exit, whether that call registered it or not. */
		m = join("nomem");
		MUST(pthread_create(&thread, NULL, enrol_and_exit, &m) == 0);
		MUST(pthread_join(thread, NULL) == 0);
		ASSERT_TRUE(EVENTUALLY(LOAD(m.self->state) == VSCHED_CARRIER_FREE));
		leave(&m);
		close(fd);
	}
	EXPECT_LT(0, self->refusals);
}

static void sweep_attach(FIXTURE_DATA(nomem) *self, bool has_peer)
{
	int mappings = count_mappings();

	while (!self->is_over) {
		struct member m = { .fd = open_device(), .at = request("nomem") };

		if (WITH_NEXT_FAILURE(attach(m.fd, &m.at)) == 0) {
			run_a_task(&m);
			MUST(munmap((void *)m.at.image, m.at.size_mapped) == 0);
		}
		MUST(call(m.fd, VSCHED_IOC_ENROL, 0) == -ENOTCONN);
		expect_no_new_mapping(self, &mappings);
		MUST(has_members("nomem") == has_peer);
		close(m.fd);
	}
	MUST(self->refusals);
}

TEST_F_TIMEOUT(nomem, attach_to_a_new_domain, LONG_TIMEOUT)
{
	sweep_attach(self, false);
}

TEST_F_TIMEOUT(nomem, attach_beside_a_peer, LONG_TIMEOUT)
{
	struct member peer = join("nomem");

	sweep_attach(self, true);
	leave(&peer);
	EXPECT_FALSE(has_members("nomem"));
}

/* The module keeps the room for a thread, or a user's count of watches, until it is unloaded. */
static void reload(FIXTURE_DATA(nomem) *sweep)
{
	int module = open(module_path(), O_RDONLY);

	MUST(module >= 0 && close(sweep->device) == 0);
	MUST(EVENTUALLY(unload() == 0) && load(module) == 0);
	sweep->device = open_device();
	close(module);
}

TEST_F_TIMEOUT(nomem, enrol, LONG_TIMEOUT)
{
	while (!self->is_over) {
		struct member m;

		reload(self);
		m = join("nomem");
		if (WITH_NEXT_FAILURE(call(m.fd, VSCHED_IOC_ENROL, 0)) < 0) {
			run_a_task(&m);
			EXPECT_EQ(1U, m.self->id);
		}
		leave(&m);
	}
	EXPECT_LT(0, self->refusals);
}

TEST_F_TIMEOUT(nomem, watch, LONG_TIMEOUT)
{
	int fd = eventfd(0, 0);

	while (!self->is_over) {
		struct member m;

		reload(self);
		m = join("nomem");
		if (WITH_NEXT_FAILURE(watch(&m, WATCH, fd)) < 0)
			ASSERT_EQ(0, watch(&m, WATCH, fd));
		take(&m, WATCH);
		ASSERT_EQ(0, eventfd_write(fd, 1));
		EXPECT_EQ(POLLIN, take(&m, WATCH));
		leave(&m);
	}
	EXPECT_LT(0, self->refusals);
}

/* A call that failed must have done nothing, so that it can be made again. */
#define EXPECT_RETRY_WORKS(is_swept, call) \
	MUST(((is_swept) && WITH_NEXT_FAILURE(call) == 0) || (call) == 0)

static void sweep_link(FIXTURE_DATA(nomem) *self, unsigned int command)
{
	while (!self->is_over) {
		struct member server = join("nomem"), client = join("nomem");

		EXPECT_RETRY_WORKS(command == VSCHED_IOC_LISTEN, offer(&server));
		EXPECT_RETRY_WORKS(command == VSCHED_IOC_CONNECT, dial(&client, END));
		EXPECT_RETRY_WORKS(command == VSCHED_IOC_ACCEPT, answer(&server, END));
		MUST(answer(&server, OTHER) == -EAGAIN);
		MUST(ring(&client, END) == 0 && take(&server, END) == VSCHED_READY_BELL);
		leave(&server);
		leave(&client);
	}
	MUST(self->refusals);
}

TEST_F_TIMEOUT(nomem, listen, LONG_TIMEOUT)
{
	sweep_link(self, VSCHED_IOC_LISTEN);
}

TEST_F_TIMEOUT(nomem, connect, LONG_TIMEOUT)
{
	sweep_link(self, VSCHED_IOC_CONNECT);
}

TEST_F_TIMEOUT(nomem, accept, LONG_TIMEOUT)
{
	sweep_link(self, VSCHED_IOC_ACCEPT);
}

TEST_F_TIMEOUT(nomem, map, LONG_TIMEOUT)
{
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = END };
	struct member m = join("nomem");
	int mappings = count_mappings();

	ASSERT_TRUE(offer(&m) == 0 && dial(&m, END) == 0);
	while (!self->is_over) {
		if (WITH_NEXT_FAILURE(call(m.fd, VSCHED_IOC_MAP, (unsigned long)&memory)) == 0)
			ASSERT_EQ(0, munmap((void *)memory.address, memory.bytes));
		expect_no_new_mapping(self, &mappings);
	}
	EXPECT_LT(0, self->refusals);
}

TEST_F_TIMEOUT(nomem, probe, LONG_TIMEOUT)
{
	while (!self->is_over) {
		struct member m = join("nomem");

		EXPECT_RETRY_WORKS(true, start_probe(&m, 0, 0, 1000));
		ASSERT_TRUE(EVENTUALLY(take(&m, PROBE)));
		leave(&m);
		ASSERT_FALSE(has_members("nomem"));
	}
	EXPECT_LT(0, self->refusals);
}

/* Has some of the allocations of kthreadd fail, and of the threads that it starts from now on. */
static void fail_new_kernel_threads(const char *percent)
{
	write_file("/proc/2/make-it-fail", strcmp(percent, "0") ? "1" : "0");
	write_file(DEBUGFS "/failslab/times", "-1");
	write_file(DEBUGFS "/failslab/probability", percent);
	write_file(DEBUGFS "/fail_page_alloc/task-filter", "Y");
	write_file(DEBUGFS "/fail_page_alloc/times", "-1");
	write_file(DEBUGFS "/fail_page_alloc/probability", percent);
}

/* A probe's own thread enrols it. No sweep reaches another thread, so these failures are random. */
TEST_F_TIMEOUT(nomem, probes_thread, LONG_TIMEOUT)
{
	write_file("/proc/thread-self/make-it-fail", "0");
	for (; self->calls < 100; self->calls++) {
		struct member m = join("nomem");
		int result;

		fail_new_kernel_threads("10");
		result = start_probe(&m, 0, 0, 1000);
		fail_new_kernel_threads("0");
		/* Linux gives the second for some failures to make a thread. */
		if (result == -ENOMEM || result == -EAGAIN) {
			self->refusals++;
			result = start_probe(&m, 0, 0, 1000);
		}
		ASSERT_EQ(0, result);
		ASSERT_TRUE(EVENTUALLY(take(&m, PROBE)));
		leave(&m);
		ASSERT_FALSE(has_members("nomem"));
	}
	EXPECT_LT(0, self->refusals);
}

static int try_to_observe(int fd)
{
	struct vsched_observe seen = { .size = sizeof(seen) };
	int result = call(fd, VSCHED_IOC_OBSERVE, (unsigned long)&seen);
	char *pages;

	if (result)
		return result;
	pages = mmap(NULL, seen.end, PROT_READ, MAP_SHARED, fd, 0);
	if (pages == MAP_FAILED)
		return -errno;
	LOAD(pages[seen.ledger]);
	return munmap(pages, seen.end) ? -errno : 0;
}

TEST_F_TIMEOUT(nomem, observe, LONG_TIMEOUT)
{
	while (!self->is_over) {
		struct member m = join("nomem");
		int fd = open_device();

		WITH_NEXT_FAILURE(try_to_observe(fd));
		run_a_task(&m);
		leave(&m);
		close(fd);
	}
	EXPECT_LT(0, self->refusals);
}

/* Linux makes the fault again. */
TEST_F_TIMEOUT(nomem, page_fault, LONG_TIMEOUT)
{
	while (!self->is_over) {
		struct member m = join("nomem");

		EXPECT_EQ(0, WITH_NEXT_FAILURE(LOAD(*(int *)m.at.sources)));
		leave(&m);
	}
}

TEST_F_TIMEOUT(nomem, unmap_and_close, LONG_TIMEOUT)
{
	while (!self->is_over) {
		struct member m = join("nomem");

		run_a_task(&m);
		bind_everything(&m, 0);
		WITH_NEXT_FAILURE(munmap((void *)m.at.image, m.at.size_mapped) || close(m.fd) ? -errno : 0);
		leave(&m);
		EXPECT_FALSE(has_members("nomem"));
	}
}

TEST_HARNESS_MAIN
