// SPDX-License-Identifier: MIT OR Apache-2.0
/* Each of the module's limits, at it and past it, and the cgroup that pays for what is below. */

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "source.h"
#include "system.h"

#define CGROUP	CGROUPS "/vsched-limits"

/* What a cgroup's counters may be off by. */
#define SLACK	(512 << 10)

static const struct user user = { 1000, 1000, 0 }, another = { 1001, 1001, 0 };

/* The bytes of whole pages that the kernel has charged, leaving out those of threads. */
static long charged_pages(void)
{
	static const char * const others[] = { "slab", "kernel_stack", "pagetables", "percpu", "vmalloc" };
	long bytes = read_field(CGROUP "/memory.stat", "kernel");

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		bytes -= read_field(CGROUP "/memory.stat", others[i]);
	return bytes;
}

FIXTURE(limits) {};

FIXTURE_SETUP(limits)
{
	close(open_device());
	write_file(CGROUPS "/cgroup.subtree_control", "+memory");
	MUST(mkdir(CGROUP, 0755) == 0 || errno == EEXIST);
	write_file(CGROUP "/memory.max", "768M");
	write_file(CGROUP "/cgroup.procs", "0");
}

FIXTURE_TEARDOWN_PARENT(limits)
{
	EXPECT_TRUE(EVENTUALLY(rmdir(CGROUP) == 0));
}

TEST_F_TIMEOUT(limits, domains_of_one_user, LONG_TIMEOUT)
{
	struct member last, m;
	char name[16];

	for (int i = 0; i < VSCHED_MAX_DOMAINS; i++) {
		snprintf(name, sizeof(name), "limits %d", i);
		ASSERT_EQ(0, attach_as(user, &last, request(name)));
	}
	EXPECT_EQ(-EDQUOT, attach_as(user, &m, request("one more")));
	EXPECT_EQ(0, attach_as(user, &m, request("limits 0")));
	EXPECT_EQ(0, attach_as(another, &m, request("one more")));

	/* A new namespace is no way round it. */
	MUST(unshare(CLONE_NEWIPC) == 0);
	EXPECT_EQ(-EDQUOT, attach_as(user, &m, request("one more")));
	leave(&last);
	EXPECT_EQ(0, attach_as(user, &m, request("one more")));
	EXPECT_EQ(-EDQUOT, attach_as(user, &m, request("and another")));
}

TEST_F_TIMEOUT(limits, members_of_one_domain, LONG_TIMEOUT)
{
	struct member members[VSCHED_MAX_MEMBERS], m;

	for (int i = 0; i < VSCHED_MAX_MEMBERS; i++)
		members[i] = join("limits");
	EXPECT_EQ(-EUSERS, attach_as(ROOT, &m, request("limits")));
	EXPECT_EQ(-EUSERS, start_probe(&members[0], 0, 0, 1000));
	take_turns("another");

	/* These two fill it again. */
	leave(&members[0]);
	leave(&members[1]);
	take_turns("limits");
}

/* The image and a link's memory are files, but not ones that the member has written. */
TEST_F(limits, the_limit_on_file_sizes_does_not_apply)
{
	pid_t child = fork();

	if (!child) {
		struct member m;

		MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){}) == 0);
		take_turns("limits");
		m = join("limits");
		bind_everything(&m, 0);
		memset(map(&m, END), 1, BYTES);
		_exit(0);
	}
	EXPECT_TRUE(succeeds(child));
}

struct enrolment {
	int fd, result;
	sem_t done, may_exit;
};

static void *enrol_and_stay(void *argument)
{
	struct enrolment *enrolment = argument;
	int id = call(enrolment->fd, VSCHED_IOC_ENROL, 0);

	enrolment->result = id;
	sem_post(&enrolment->done);
	if (id > 0)
		sem_wait(&enrolment->may_exit);
	return NULL;
}

static int enrol_a_new_thread(struct enrolment *enrolment)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
	pthread_attr_setguardsize(&small, 0);
	pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
	MUST(pthread_create(&thread, &small, enrol_and_stay, enrolment) == 0);
	sem_wait(&enrolment->done);
	return enrolment->result;
}

TEST_F_TIMEOUT(limits, carriers_of_one_member, LONG_TIMEOUT)
{
	static struct enrolment enrolment;

	pin(0);
	enrolment.fd = join("limits").fd;
	sem_init(&enrolment.done, 0, 0);
	sem_init(&enrolment.may_exit, 0, 0);
	for (int id = 1; id < VSCHED_MAX_CARRIERS; id++)
		ASSERT_EQ(id, enrol_a_new_thread(&enrolment));
	EXPECT_EQ(-EMFILE, enrol_a_new_thread(&enrolment));

	/* One thread's exit makes room for exactly one. */
	sem_post(&enrolment.may_exit);
	EXPECT_TRUE(EVENTUALLY(enrol_a_new_thread(&enrolment) > 0));
	EXPECT_EQ(-EMFILE, enrol_a_new_thread(&enrolment));
}

TEST_F_TIMEOUT(limits, watched_files_of_one_member, LONG_TIMEOUT)
{
	const int last = VSCHED_MAX_SOURCES - 1;
	struct member m = join("limits");
	int fd = -1;

	for (int i = 1; i <= last; i++) {
		close(fd);
		fd = eventfd(0, 0);
		ASSERT_EQ(0, watch(&m, i, fd));
		ASSERT_EQ(POLLOUT, take(&m, i));
	}
	EXPECT_EQ(-EINVAL, watch(&m, last + 1, fd));
	ASSERT_EQ(0, eventfd_write(fd, 1));
	EXPECT_EQ(POLLIN, take(&m, last));
	EXPECT_EQ(0, take(&m, last - 1));
}

TEST_F_TIMEOUT(limits, watches_of_one_user, LONG_TIMEOUT)
{
	const int each = VSCHED_MAX_SOURCES / 2;
	struct member full = {}, m = join("limits");
	int fd = eventfd(0, 0);

	for (int i = 0; i < VSCHED_MAX_WATCHES; i++) {
		if (i % each == 0) {
			act_as(ROOT);
			full = join("limits");
			act_as(user);
		}
		ASSERT_EQ(0, watch(&full, i % each + 1, fd));
	}
	EXPECT_EQ(-EDQUOT, watch(&m, 1, fd));
	ASSERT_EQ(0, unbind(&full, 1));
	EXPECT_EQ(0, watch(&m, 1, fd));
	EXPECT_EQ(-EDQUOT, watch(&m, 2, fd));
	act_as(another);
	EXPECT_EQ(0, watch(&m, 2, fd));
	act_as(ROOT);
}

TEST_F_TIMEOUT(limits, backlog_of_one_listener, LONG_TIMEOUT)
{
	struct member server = join("limits"), client = join("limits");

	ASSERT_EQ(0, offer(&server));
	for (int i = 0; i < VSCHED_MAX_BACKLOG; i++) {
		ASSERT_EQ(0, dial(&client, END));
		ASSERT_EQ(0, unbind(&client, END));
	}
	EXPECT_EQ(-ENOBUFS, dial(&client, END));
	ASSERT_EQ(0, answer(&server, END));
	EXPECT_EQ(0, dial(&client, END));
	EXPECT_EQ(-ENOBUFS, dial(&client, OTHER));
}

/* It is larger than the cgroup, which pays only for the pages in use. */
TEST_F_TIMEOUT(limits, bytes_of_one_link, LONG_TIMEOUT)
{
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = END };
	struct member m = join("limits");
	const long used = 8 * SLACK;

	EXPECT_EQ(-EMSGSIZE, meet(&m, VSCHED_IOC_LISTEN, LISTENER, TYPE, VSCHED_MAX_LINK_BYTES + 1));
	ASSERT_EQ(0, meet(&m, VSCHED_IOC_LISTEN, LISTENER, TYPE, VSCHED_MAX_LINK_BYTES));
	ASSERT_EQ(0, dial(&m, END));
	ASSERT_EQ(0, call(m.fd, VSCHED_IOC_MAP, (unsigned long)&memory));
	ASSERT_EQ((__u64)VSCHED_MAX_LINK_BYTES, memory.bytes);
	memset((char *)memory.address + memory.bytes - used, 1, used);
	EXPECT_TRUE(EVENTUALLY(labs(read_field(CGROUP "/memory.stat", "shmem") - used) < SLACK));
	MUST(munmap((void *)memory.address, memory.bytes) == 0);
	leave(&m);
	EXPECT_TRUE(EVENTUALLY(read_field(CGROUP "/memory.stat", "shmem") < SLACK));
}

/* Each rings once, so a lane gets no more interrupts than that for a call. */
TEST_F_TIMEOUT(limits, timers_of_one_lane, LONG_TIMEOUT)
{
	struct member m = join("limits");
	__u64 alarms;

	enrol(&m);
	for (int slot = 0; slot < VSCHED_LANE_TIMERS; slot++) {
		m.lane->timers[slot].target = 100 - slot;
		m.lane->timers[slot].deadline = nanoseconds(CLOCK_MONOTONIC) + 1000000;
	}
	__atomic_store_n(&m.lane->timers_changed, 1, __ATOMIC_RELEASE);
	ASSERT_EQ(0, VDSO(&m, kick)(m.local, 0));
	ASSERT_TRUE(EVENTUALLY(LOAD(m.lane->event_key) >> VSCHED_TIE_BITS == 101 - VSCHED_LANE_TIMERS));

	/* The deadlines are still there, and past. */
	alarms = LOAD(m.queue->alarms);
	usleep(50000);
	EXPECT_EQ(alarms, LOAD(m.queue->alarms));
	EXPECT_GE((__u64)VSCHED_LANE_TIMERS, alarms);
}

/* Has the module allocate every page of @m's own. Returns how many bytes those are. */
static size_t touch_pages(const struct member *m)
{
	size_t size = m->at.image + m->at.size_mapped - m->at.lanes;

	for (size_t at = 0; at < size; at += PAGE)
		LOAD(*(volatile char *)(m->at.lanes + at));
	return size;
}

TEST_F_TIMEOUT(limits, pages_are_charged_and_given_back, LONG_TIMEOUT)
{
	struct member members[8];
	long size = 0;

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		members[i] = join("limits");
		size += touch_pages(&members[i]);
	}
	ASSERT_GT(size, 4 * SLACK);
	EXPECT_TRUE(EVENTUALLY(charged_pages() > size - SLACK));
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		leave(&members[i]);
	EXPECT_TRUE(EVENTUALLY(charged_pages() < SLACK));
}

TEST_F_TIMEOUT(limits, watches_are_charged_and_given_back, LONG_TIMEOUT)
{
	/* A watch has two entries of wait queues, each of at least five words. */
	const long count = 16384, size = count * 2 * 5 * sizeof(long);
	struct member m = join("limits");
	int fd = eventfd(0, 0);

	for (int i = 1; i <= count; i++)
		ASSERT_EQ(0, watch(&m, i, fd));
	EXPECT_TRUE(EVENTUALLY(read_field(CGROUP "/memory.stat", "slab") > size));
	leave(&m);
	EXPECT_TRUE(EVENTUALLY(read_field(CGROUP "/memory.stat", "slab") < size));
}

TEST_F_TIMEOUT(limits, a_member_that_outgrows_its_cgroup_is_the_only_loser, LONG_TIMEOUT)
{
	struct member peer;
	pid_t child;
	int status;

	write_file(CGROUPS "/cgroup.procs", "0");
	write_file(CGROUP "/memory.max", "8M");
	peer = join("limits");
	child = fork();
	if (!child) {
		struct vsched_task task = {};

		write_file(CGROUP "/cgroup.procs", "0");
		peer = join("limits");
		enrol(&peer);
		wake(&peer, &task);
		next_task(&peer, NULL);
		/* It holds the baton, and asks for ten times what it may have. */
		for (size_t size = 0; size < 80 << 20; size += touch_pages(&peer))
			peer = join("limits");
		_exit(0);
	}
	MUST(waitpid(child, &status, 0) == child);
	EXPECT_TRUE(WIFSIGNALED(status));
	EXPECT_EQ(1, read_field(CGROUP "/memory.events", "oom_kill"));
	take_turns("limits");
	EXPECT_TRUE(EVENTUALLY(charged_pages() < SLACK));
}

TEST_HARNESS_MAIN
