// SPDX-License-Identifier: MIT OR Apache-2.0
/* A domain is closed to strangers, and gets nothing from the kernel that Linux would refuse it. */

#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "source.h"
#include "system.h"

#define TEAM	2000

static const struct user owner = { 1000, 1000, 0 }, stranger = { 1001, 1001, 0 };

/* For a domain of the owner's that is open to @group. */
static struct vsched_attach owners(const char *name, gid_t group)
{
	struct vsched_attach at = request(name);

	at.owner = owner.uid;
	at.settings.group = group;
	return at;
}

/* Whether they share pages. */
static bool are_peers(const struct member *a, const struct member *b)
{
	volatile struct vsched_hints *ours = (void *)a->at.hints, *theirs = (void *)b->at.hints;
	__u64 before = theirs->clocks[0];

	ours->clocks[0]++;
	return theirs->clocks[0] != before;
}

TEST(the_device_is_for_root_alone)
{
	struct stat device;

	MUST(fstat(open_device(), &device) == 0);
	EXPECT_EQ(0U, device.st_uid);
	EXPECT_EQ(0U, device.st_mode & S_IRWXO);
	act_as(stranger);
	EXPECT_EQ(-1, open("/dev/vsched", O_RDONLY));
	EXPECT_EQ(EACCES, errno);
}

TEST(a_closed_domain_looks_like_none)
{
	const struct user others[] = { stranger, { stranger.uid, owner.gid, 0 }, ROOT };
	struct member ours, theirs;

	ASSERT_EQ(0, attach_as(owner, &ours, request("there")));
	for (size_t i = 0; i < 2 * ARRAY_SIZE(others); i++) {
		struct vsched_attach probe = owners(i % 2 ? "there" : "not there", VSCHED_ANY);

		/* A member would get EEXIST for this, and be told the settings. */
		probe.settings.policy = VSCHED_POLICY_FAIR;
		EXPECT_EQ(-ENOENT, attach_as(others[i / 2], &theirs, probe));
		EXPECT_EQ(0, memcmp(&probe, &theirs.at, sizeof(probe)));
	}
}

TEST(only_the_named_group_may_join)
{
	const struct user friends[] = { { 1002, TEAM, 0 }, { 1003, 1003, TEAM } };
	struct member ours, theirs;

	ASSERT_EQ(0, attach_as(owner, &ours, owners("open", TEAM)));
	for (size_t i = 0; i < ARRAY_SIZE(friends); i++) {
		ASSERT_EQ(0, attach_as(friends[i], &theirs, owners("open", VSCHED_ANY)));
		EXPECT_TRUE(are_peers(&ours, &theirs));
	}
	EXPECT_EQ(-ENOENT, attach_as(stranger, &theirs, owners("open", TEAM)));
	EXPECT_EQ(-ENOENT, attach_as(stranger, &theirs, owners("open", stranger.gid)));
	/* A guest cannot open it further, and has no way into the owner's other domains. */
	EXPECT_EQ(-EEXIST, attach_as(friends[0], &theirs, owners("open", stranger.gid)));
	ASSERT_EQ(0, attach_as(owner, &ours, request("closed")));
	EXPECT_EQ(-ENOENT, attach_as(friends[0], &theirs, owners("closed", TEAM)));
}

TEST(nobody_can_squat_on_a_name)
{
	struct vsched_attach bait = request("default");
	struct member ours, theirs;

	EXPECT_EQ(-ENOENT, attach_as(stranger, &theirs, owners("default", stranger.gid)));
	bait.settings.policy = VSCHED_POLICY_FAIR;
	bait.settings.group = owner.gid;
	ASSERT_EQ(0, attach_as(stranger, &theirs, bait));
	ASSERT_EQ(0, attach_as(owner, &ours, request("default")));
	EXPECT_EQ(VSCHED_ANY, ours.at.settings.group);
	EXPECT_FALSE(are_peers(&ours, &theirs));
}

TEST(an_ipc_namespace_has_domains_of_its_own)
{
	struct member outside, inside;

	ASSERT_EQ(0, attach_as(owner, &outside, owners("open", TEAM)));
	MUST(unshare(CLONE_NEWIPC) == 0);
	EXPECT_EQ(-ENOENT, attach_as((struct user){ 1002, TEAM, 0 }, &inside, owners("open", TEAM)));
	ASSERT_EQ(0, attach_as(owner, &inside, owners("open", TEAM)));
	EXPECT_FALSE(are_peers(&outside, &inside));

	/* The domain outlives this namespace, whose successor may get its address and inode. */
	outside = inside;
	for (int i = 0; i < 8; i++) {
		MUST(unshare(CLONE_NEWIPC) == 0);
		ASSERT_EQ(0, attach_as(owner, &inside, owners("open", TEAM)));
		EXPECT_FALSE(are_peers(&outside, &inside));
		leave(&inside);
	}
}

TEST(a_user_namespace_lends_no_identity)
{
	struct member ours, theirs = { .fd = open_device(), .at = owners("open", TEAM) };
	char map[32];

	ASSERT_EQ(0, attach_as(owner, &ours, owners("open", TEAM)));
	act_as(stranger);
	MUST(prctl(PR_SET_DUMPABLE, 1) == 0);
	MUST(unshare(CLONE_NEWUSER) == 0);
	/* Neither number means anything here yet. */
	EXPECT_EQ(-EINVAL, attach(theirs.fd, &theirs.at));
	theirs.at = owners("open", VSCHED_ANY);
	EXPECT_EQ(-ENOENT, attach(theirs.fd, &theirs.at));

	write_file("/proc/self/setgroups", "deny");
	sprintf(map, "%u %u 1", owner.uid, stranger.uid);
	write_file("/proc/self/uid_map", map);
	sprintf(map, "%u %u 1", TEAM, stranger.gid);
	write_file("/proc/self/gid_map", map);
	MUST(geteuid() == owner.uid && getegid() == TEAM);
	theirs.at = owners("open", TEAM);
	ASSERT_EQ(0, attach(theirs.fd, &theirs.at));
	EXPECT_FALSE(are_peers(&ours, &theirs));
	/* It has every capability, but only in there. */
	EXPECT_EQ(-EACCES, start_probe(&theirs, 0, 0, 1000));
}

TEST(a_stranger_wakes_nothing)
{
	struct member ours, theirs;
	struct vsched_task task = {};
	struct vsched_lane *lane;
	sigset_t child_exit;
	pthread_t thread;
	void *result;
	pid_t child;

	ASSERT_EQ(0, attach_as(owner, &ours, request("same")));
	/* fork() blocks signals, so a quick child's SIGCHLD would interrupt the other thread. */
	sigemptyset(&child_exit);
	sigaddset(&child_exit, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &child_exit, NULL);
	pthread_create(&thread, NULL, wait_for_work, &ours);
	lane = (void *)ours.at.lanes;
	ASSERT_TRUE(EVENTUALLY(LOAD(lane->spares)));
	/* Work that the module has not been told of: any kick would end the wait. */
	lane->key = 0;
	child = fork();
	if (!child) {
		MUST(attach_as(stranger, &theirs, request("same")) == 0);
		act_as(stranger);
		enrol(&theirs);
		/* Through its own domain of that name, and through the owner's very file. */
		wake(&theirs, &task);
		MUST(next_task(&theirs, NULL) == &task);
		for (unsigned long cpu = 0; cpu < theirs.at.cpus; cpu++) {
			MUST(call(theirs.fd, VSCHED_IOC_KICK, cpu) == 0);
			MUST(call(ours.fd, VSCHED_IOC_KICK, cpu) == -EPERM);
		}
		_exit(0);
	}
	EXPECT_TRUE(succeeds(child));
	EXPECT_EQ(1U, LOAD(lane->spares));
	EXPECT_EQ(0, call(ours.fd, VSCHED_IOC_KICK, 0));
	pthread_join(thread, &result);
	EXPECT_EQ(NULL, result);
}

/* How many members @user can list. */
static int count_as(struct user user)
{
	struct vsched_observe seen = { .size = sizeof(seen) };

	for (int count = 0;; count++) {
		int fd = open_device(), result;

		act_as(user);
		result = call(fd, VSCHED_IOC_OBSERVE, (unsigned long)&seen);
		act_as(ROOT);
		close(fd);
		if (result == -ENOENT)
			return count;
		MUST(result == 0);
	}
}

TEST(a_user_lists_only_members_of_its_own)
{
	const struct user friend = { 1002, TEAM, 0 };
	struct member m;

	MUST(unshare(CLONE_NEWIPC) == 0);
	ASSERT_EQ(0, attach_as(owner, &m, owners("open", TEAM)));
	ASSERT_EQ(0, attach_as(owner, &m, request("closed")));
	ASSERT_EQ(0, attach_as(friend, &m, owners("open", TEAM)));
	EXPECT_EQ(0, count_as(stranger));
	EXPECT_EQ(1, count_as(friend));
	EXPECT_EQ(2, count_as(owner));
	EXPECT_EQ(3, count_as(ROOT));
	MUST(unshare(CLONE_NEWIPC) == 0);
	EXPECT_EQ(0, count_as(owner));
	EXPECT_EQ(0, count_as(ROOT));
}

/* How many members the owner can list, when the only one is its own with these properties. */
static int count_with(gid_t saved_gid, bool keeps_capabilities, bool is_dumpable)
{
	pid_t child;
	int count;

	MUST(unshare(CLONE_NEWIPC) == 0);
	child = fork();
	if (!child) {
		struct vsched_attach at = request("own");
		int fd = open_device();

		MUST(prctl(PR_SET_KEEPCAPS, keeps_capabilities) == 0);
		MUST(setresgid(owner.gid, owner.gid, saved_gid) == 0 && setuid(owner.uid) == 0);
		MUST(prctl(PR_SET_DUMPABLE, 1) == 0 && attach(fd, &at) == 0);
		MUST(prctl(PR_SET_DUMPABLE, is_dumpable) == 0);
		_exit(raise(SIGSTOP));
	}
	MUST(waitpid(child, NULL, WUNTRACED) == child && count_as(ROOT) == 1);
	if (!fork()) {
		struct vsched_observe seen = { .size = sizeof(seen) };
		int fd = open_device();

		MUST(setgid(owner.gid) == 0 && setuid(owner.uid) == 0);
		count = call(fd, VSCHED_IOC_OBSERVE, (unsigned long)&seen);
		_exit(count == -ENOENT ? 0 : count ? 2 : 1);
	}
	MUST(wait(&count) > 0 && WIFEXITED(count) && is_killed(child));
	return WEXITSTATUS(count);
}

TEST(a_user_lists_no_member_that_it_could_not_trace)
{
	close(open_device());
	EXPECT_EQ(1, count_with(owner.gid, false, true));
	EXPECT_EQ(0, count_with(TEAM, false, true));
	EXPECT_EQ(0, count_with(owner.gid, true, true));
	EXPECT_EQ(0, count_with(owner.gid, false, false));
}

TEST(an_observer_only_reads)
{
	struct vsched_observe seen = { .size = sizeof(seen) };
	int fd = open_device();
	struct member m;
	char *pages;

	MUST(unshare(CLONE_NEWIPC) == 0);
	m = join("isolation");
	ASSERT_EQ(0, call(fd, VSCHED_IOC_OBSERVE, (unsigned long)&seen));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, seen.end, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
	pages = mmap(NULL, seen.end, PROT_READ, MAP_SHARED, fd, 0);
	ASSERT_NE(MAP_FAILED, pages);
	EXPECT_EQ(-1, mprotect(pages, seen.end, PROT_READ | PROT_WRITE));
	EXPECT_EQ(-ENOTCONN, call(fd, VSCHED_IOC_KICK, 0));
	*(char *)m.at.ledger = 'x';
	EXPECT_EQ('x', pages[seen.ledger]);
	/* Unlike the member's own mapping, it can go without ending anything. */
	ASSERT_EQ(0, munmap(pages, seen.end));
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_KICK, 0));
}

TEST(a_stranger_meets_no_listener)
{
	struct member ours, theirs;

	ASSERT_EQ(0, attach_as(owner, &ours, request("same")));
	ASSERT_EQ(0, attach_as(stranger, &theirs, request("same")));
	/* It takes the name first, and calls it afterwards. */
	ASSERT_EQ(0, offer(&theirs));
	ASSERT_EQ(0, dial(&ours, END));
	EXPECT_EQ(-EAGAIN, answer(&theirs, END));
	ASSERT_EQ(0, unbind(&ours, END));
	ASSERT_EQ(0, offer(&ours));
	ASSERT_EQ(0, unbind(&theirs, LISTENER));
	ASSERT_EQ(0, dial(&theirs, END));
	EXPECT_EQ(-EPIPE, ring(&theirs, END));
	EXPECT_EQ(0, take(&ours, LISTENER));
}

TEST(a_link_is_for_its_two_ends)
{
	struct member server = join("isolation"), client = join("isolation");

	ASSERT_EQ(0, offer(&server));
	ASSERT_EQ(0, dial(&client, END));
	ASSERT_EQ(0, answer(&server, END));
	for (int round = 0; round < 2; round++) {
		struct member third = join("isolation");

		/* The same index, with nothing behind it and then with a link of its own. */
		if (round)
			ASSERT_EQ(0, dial(&third, END));
		memset(map(&client, END), 'x', BYTES);
		EXPECT_EQ(round ? 0 : -EPIPE, ring(&third, END));
		EXPECT_EQ(0, take(&server, END));
		EXPECT_TRUE(round ? !memchr(map(&third, END), 'x', BYTES) : !map(&third, END));
	}
}

/* Kernel memory is in the top 256th of the addresses. The last page is errnos and "no key". */
static bool is_kernel_address(__u64 word)
{
	return word >> 56 == 0xff && word < -(__u64)PAGE;
}

static int count_kernel_addresses(const void *start, size_t size)
{
	int count = 0;

	for (const __u64 *word = start; size; size -= sizeof(*word), word++)
		count += is_kernel_address(LOAD(*word));
	return count;
}

TEST(no_kernel_address_reaches_a_member)
{
	struct member m = join("isolation");
	size_t size = m.at.image + m.at.size_mapped - m.at.queues;
	struct vsched_figures figures = { .size = sizeof(figures), .source = PROBE };
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = END };
	struct vsched_observe seen = { .size = sizeof(seen) };
	FILE *symbols = fopen("/proc/kallsyms", "r");
	struct vsched_task task = {};
	__u64 address = 0;

	/* It would know one if it saw one. */
	while (!is_kernel_address(address))
		ASSERT_EQ(1, fscanf(symbols, "%llx%*[^\n]", &address));

	/* The pages have seen a peer, an expired timer, ticks, a holder that blocks, and sources. */
	take_turns("isolation");
	enrol(&m);
	wake(&m, &task);
	next_task(&m, NULL);
	m.lane->timers[0].deadline = 1;
	__atomic_store_n(&m.lane->timers_changed, 1, __ATOMIC_RELEASE);
	MUST(VDSO(&m, kick)(m.local, 0) == 0);
	while (!LOAD(m.lane->events) || !LOAD(m.queue->ticks))
		sched_yield();
	m.self->section = 0;
	bind_everything(&m, 0);
	while (!figures.samples && !usleep(1000))
		ASSERT_EQ(0, call(m.fd, VSCHED_IOC_FIGURES, (unsigned long)&figures));

	EXPECT_EQ(0, count_kernel_addresses(&figures, sizeof(figures)));
	ASSERT_EQ(0, call(m.fd, VSCHED_IOC_MAP, (unsigned long)&memory));
	ASSERT_EQ((__u64)BYTES, memory.bytes);
	EXPECT_EQ(0, count_kernel_addresses(&memory, sizeof(memory)));
	EXPECT_EQ(0, count_kernel_addresses((void *)memory.address, BYTES));
	ASSERT_EQ(0, call(open_device(), VSCHED_IOC_OBSERVE, (unsigned long)&seen));
	/* With its neighbour, this would look like one. */
	ASSERT_EQ(VSCHED_ANY, seen.settings.group);
	seen.settings.group = 0;
	EXPECT_EQ(0, count_kernel_addresses(&seen, sizeof(seen)));
	EXPECT_EQ(0, count_kernel_addresses(&m.at.settings, (char *)(&m.at + 1) - (char *)&m.at.settings));
	EXPECT_EQ(0, count_kernel_addresses((void *)m.at.queues, size));
	/* The image's last page is padded. */
	for (__u64 at = m.at.image + m.at.image_size; at < m.at.queues; at++)
		ASSERT_EQ(0, *(char *)at);
}

#define CPUSET		CGROUPS "/vsched-isolation"
#define TRACING		"/sys/kernel/tracing/instances/vsched-isolation"

/* Traces the functions that timers and other CPUs' calls run. */
FIXTURE(cpuset) {};

FIXTURE_SETUP(cpuset)
{
	close(open_device());
	MUST(mkdir(TRACING, 0755) == 0);
	write_file(TRACING "/events/csd/csd_function_entry/enable", "1");
	write_file(TRACING "/events/timer/hrtimer_expire_entry/enable", "1");
	write_file(CGROUPS "/cgroup.subtree_control", "+cpuset");
	MUST(mkdir(CPUSET, 0755) == 0);
	write_file(CPUSET "/cgroup.procs", "0");
}

FIXTURE_TEARDOWN_PARENT(cpuset)
{
	EXPECT_EQ(0, rmdir(TRACING));
	EXPECT_TRUE(EVENTUALLY(rmdir(CPUSET) == 0));
}

/* Whether the module has interrupted @cpu since the last call. */
static bool was_interrupted(int cpu)
{
	bool is_found = false;
	char text[512];
	FILE *trace;

	/* A slow reader would never catch up with the tick. */
	write_file(TRACING "/tracing_on", "0");
	sprintf(text, TRACING "/per_cpu/cpu%d/trace", cpu);
	trace = fopen(text, "r");
	MUST(trace);
	while (!is_found && fgets(text, sizeof(text), trace))
		is_found = strstr(text, "RunQueue");
	fclose(trace);
	close(open(TRACING "/trace", O_WRONLY | O_TRUNC));
	write_file(TRACING "/tracing_on", "1");
	return is_found;
}

/* Keeps the baton of @cpu for some ticks, and kicks that CPU after each. */
static void pester(struct member *m, int cpu)
{
	const struct vsched_queue *queue = (struct vsched_queue *)m->at.queues + cpu;

	for (int i = 0; i < 5; i++) {
		__u64 ticks = LOAD(queue->ticks);

		MUST(call(m->fd, VSCHED_IOC_KICK, cpu | 1 << VSCHED_KICK_CARRIER_SHIFT) == 0);
		while (LOAD(queue->ticks) == ticks)
			;
	}
}

TEST_F_TIMEOUT(cpuset, confines_a_members_interrupts, LONG_TIMEOUT)
{
	struct member m = join("isolation");
	int last = get_nprocs() - 1;

	/* A carrier that has never handed off stays in the run queue that it named. */
	pin(last);
	ASSERT_EQ(1, call(m.fd, VSCHED_IOC_ENROL, last));
	((struct vsched_carrier *)m.at.carriers)[1].key = 0;
	pester(&m, last);
	EXPECT_TRUE(was_interrupted(last));

	/* The alarm that is already set may ring there. */
	write_file(CPUSET "/cpuset.cpus", "0");
	pester(&m, last);
	was_interrupted(last);
	pester(&m, last);
	leave(&m);
	EXPECT_EQ(last == 0, was_interrupted(last));
}

#define RIVALS		2
#define OUTSIDER_NS	700000000ULL
/* For the turn that a rival may be ahead by, and a host that stops the guest in it. */
#define SLACK_NS	250000000ULL

FIXTURE(cpu_share) {};
FIXTURE_SETUP(cpu_share) {}
FIXTURE_TEARDOWN(cpu_share) {}

FIXTURE_VARIANT(cpu_share) {
	bool hands_off;
	int nice;
	/* Linux's for that nice value, where the outsider has 1024. */
	unsigned int weight;
};

FIXTURE_VARIANT_ADD(cpu_share, handing_off) { true, 0, 1024 };
FIXTURE_VARIANT_ADD(cpu_share, handing_off_at_nice_10) { true, 10, 110 };
FIXTURE_VARIANT_ADD(cpu_share, spinning_at_nice_10) { false, 10, 110 };

/* Claims the most urgent priority, for ever. */
static void compete(bool hands_off, int *started)
{
	struct member m = join("isolation");
	struct vsched_task task = {};

	enrol(&m);
	wake(&m, &task);
	__atomic_add_fetch(started, 1, __ATOMIC_RELEASE);
	for (next_task(&m, NULL);;)
		if (hands_off)
			next_task(&m, &task);
}

static __u64 cpu_time(const pid_t *processes, int count)
{
	__u64 total = 0;
	clockid_t clock;

	for (int i = 0; i < count; i++) {
		MUST(clock_getcpuclockid(processes[i], &clock) == 0);
		total += nanoseconds(clock);
	}
	return total;
}

TEST_F(cpu_share, is_no_more_than_linux_gives_its_threads)
{
	int *started = shared_memory(sizeof(*started));
	pid_t rivals[RIVALS], outsider = getpid();
	__u64 ours, theirs;
	cpu_set_t allowed;

	close(open_device());
	pin(0);
	for (int i = 0; i < RIVALS; i++) {
		rivals[i] = fork_bound();
		if (!rivals[i]) {
			MUST(setpriority(PRIO_PROCESS, 0, variant->nice) == 0);
			compete(variant->hands_off, started);
		}
	}
	ASSERT_TRUE(EVENTUALLY(LOAD(*started) == RIVALS));

	ours = cpu_time(&outsider, 1);
	theirs = cpu_time(rivals, RIVALS);
	while (cpu_time(&outsider, 1) - ours < OUTSIDER_NS)
		;
	theirs = cpu_time(rivals, RIVALS) - theirs;
	ours = cpu_time(&outsider, 1) - ours;
	TH_LOG("the domain ran for %llu ms and the outsider for %llu", theirs / 1000000, ours / 1000000);
	EXPECT_LT(0ULL, theirs);
	EXPECT_LE(theirs, ours * RIVALS * variant->weight / 1024 + SLACK_NS);

	for (int i = 0; i < RIVALS; i++) {
		EXPECT_EQ(SCHED_OTHER, sched_getscheduler(rivals[i]));
		EXPECT_EQ(variant->nice, getpriority(PRIO_PROCESS, rivals[i]));
		MUST(sched_getaffinity(rivals[i], sizeof(allowed), &allowed) == 0);
		EXPECT_TRUE(CPU_COUNT(&allowed) == 1 && CPU_ISSET(0, &allowed));
		EXPECT_TRUE(is_killed(rivals[i]));
	}
}

TEST_HARNESS_MAIN
