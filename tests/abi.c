// SPDX-License-Identifier: MIT OR Apache-2.0
/* Wrong calls get their errno, and change nothing. */

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>

#include "fuzz.h"
#include "system.h"

#define HAND_OFF(id, ms)	((unsigned long)(ms) << VSCHED_HAND_OFF_TIMEOUT_SHIFT | (id))
#define KICK(cpu, id)		((unsigned long)(id) << VSCHED_KICK_CARRIER_SHIFT | (cpu))

/* Attaching through @fd must fail with @error once @change is made to a good request. */
#define EXPECT_REFUSED(error, fd, change) do {		\
	struct vsched_attach at = request("abi");	\
							\
	change;						\
	EXPECT_EQ(-error, attach(fd, &at))		\
		TH_LOG("after %s", #change);		\
} while (0)

/* Whether every call that needs a membership gets @error. */
static bool all_calls_get(int fd, int error)
{
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = END };
	struct vsched_figures figures = { .size = sizeof(figures), .source = PROBE };
	struct member m = { .fd = fd };

	return watch(&m, WATCH, 0) == -error && unbind(&m, WATCH) == -error &&
	       offer(&m) == -error && dial(&m, END) == -error && answer(&m, OTHER) == -error &&
	       ring(&m, END) == -error && start_probe(&m, 0, 0, 1000) == -error &&
	       call(fd, VSCHED_IOC_MAP, (unsigned long)&memory) == -error &&
	       call(fd, VSCHED_IOC_FIGURES, (unsigned long)&figures) == -error &&
	       call(fd, VSCHED_IOC_ENROL, 0) == -error &&
	       call(fd, VSCHED_IOC_HAND_OFF, HAND_OFF(1, 1)) == -error &&
	       call(fd, VSCHED_IOC_KICK, 0) == -error &&
	       call(fd, VSCHED_IOC_DETACH, 0) == -error;
}

TEST(version_and_unknown_commands)
{
	int fd = open_device();
	char byte;

	EXPECT_EQ(VSCHED_ABI_VERSION, call(fd, VSCHED_IOC_VERSION, 0));
	EXPECT_EQ(-ENOTTY, call(fd, _IO(VSCHED_IOC_MAGIC, 255), 0));
	EXPECT_EQ(-ENOTTY, call(fd, _IOWR(VSCHED_IOC_MAGIC, 1, __u64), 0));
	EXPECT_EQ(-1, read(fd, &byte, 1));
	EXPECT_EQ(-1, write(fd, "x", 1));
}

TEST(calls_before_attach)
{
	int fd = open_device();

	EXPECT_TRUE(all_calls_get(fd, ENOTCONN));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
}

TEST(bad_requests_leave_the_file_usable)
{
	struct vsched_attach good = request("abi");
	int fd = open_device();

	EXPECT_REFUSED(EINVAL, fd, at.size = 0);
	EXPECT_REFUSED(EINVAL, fd, at.size--);
	EXPECT_REFUSED(EINVAL, fd, at.size += 8);
	EXPECT_REFUSED(EPROTO, fd, at.version = 0);
	EXPECT_REFUSED(EPROTO, fd, at.version++);
	for (int bit = 0; bit < 32; bit++)
		EXPECT_REFUSED(EINVAL, fd, at.flags = 1U << bit);
	EXPECT_REFUSED(EINVAL, fd, memset(at.name, 0, sizeof(at.name)));
	EXPECT_REFUSED(EINVAL, fd, memset(at.name, 'x', sizeof(at.name)));
	EXPECT_REFUSED(EINVAL, fd, at.name[VSCHED_NAME_SIZE - 1] = 'x');
	EXPECT_REFUSED(EINVAL, fd, at.settings.policy = VSCHED_POLICY_FAIR + 1);
	EXPECT_REFUSED(EINVAL, fd, at.settings.slice_ms = 0);
	EXPECT_REFUSED(EINVAL, fd, at.settings.slice_ms = VSCHED_MAX_SLICE_MS + 1);
	EXPECT_REFUSED(EINVAL, fd, at.settings.grace_us = VSCHED_MAX_GRACE_US + 1);
	EXPECT_REFUSED(EINVAL, fd, at.settings.share_percent = VSCHED_MAX_SHARE + 1);
	EXPECT_REFUSED(ENOENT, fd, at.owner = geteuid() + 1);

	memset(good.name, 0xff, VSCHED_NAME_SIZE - 1);
	good.settings.slice_ms = VSCHED_MAX_SLICE_MS;
	good.settings.share_percent = VSCHED_MAX_SHARE;
	EXPECT_EQ(0, attach(fd, &good));
	EXPECT_REFUSED(EBUSY, fd, (void)at);
}

TEST(bad_addresses)
{
	char *page = shared_memory(2 * PAGE);
	int fd = open_device();

	munmap(page + PAGE, PAGE);
	EXPECT_EQ(-EFAULT, attach(fd, NULL));
	EXPECT_EQ(-EFAULT, call(fd, VSCHED_IOC_ATTACH, -4096UL));
	EXPECT_EQ(-EFAULT, attach(fd, (void *)(page + PAGE - 8)));

	/* It is found out only once the member has joined and its pages are mapped. */
	*(struct vsched_attach *)page = request("abi");
	mprotect(page, PAGE, PROT_READ);
	EXPECT_EQ(-EFAULT, attach(fd, (void *)page));
	EXPECT_FALSE(has_members("abi"));
	EXPECT_EQ(-ENOTCONN, call(fd, VSCHED_IOC_ENROL, 0));
}

TEST(settings_must_agree)
{
	struct vsched_settings defaults = { VSCHED_POLICY_ROUND_ROBIN, 4, 200, 1, VSCHED_ANY };
	struct vsched_attach any = request("abi"), other;

	memset(&any.settings, 0xff, sizeof(any.settings));
	other = any;
	ASSERT_EQ(0, attach(open_device(), &other));
	EXPECT_EQ(0, memcmp(&defaults, &other.settings, sizeof(defaults)));
	for (size_t field = 0; field < sizeof(defaults) / sizeof(__u32); field++) {
		other = any;
		((__u32 *)&other.settings)[field] = 2;
		EXPECT_EQ(-EEXIST, attach(open_device(), &other));
		EXPECT_EQ(0, memcmp(&defaults, &other.settings, sizeof(defaults)));
	}
	EXPECT_EQ(0, attach(open_device(), &other));
}

static void *hand_off_as_first(void *member)
{
	return (void *)(long)call(((struct member *)member)->fd, VSCHED_IOC_HAND_OFF, HAND_OFF(1, 1));
}

TEST(bad_indices)
{
	struct member m = join("abi");
	unsigned long cpus[] = { m.at.cpus, VSCHED_MAX_CPUS, 0xffff, 1UL << 32, -1UL };
	unsigned long ids[] = { 2, VSCHED_MAX_CARRIERS - 1, VSCHED_MAX_CARRIERS + 1, 0xffff };
	pthread_t thread;
	void *result;

	for (size_t i = 0; i < ARRAY_SIZE(cpus); i++) {
		EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_ENROL, cpus[i]));
		EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_KICK, cpus[i]));
	}
	enrol(&m);
	EXPECT_EQ(1U, m.self->id);
	EXPECT_EQ(-EBUSY, call(m.fd, VSCHED_IOC_ENROL, 0));
	EXPECT_EQ(-EBUSY, call(join("another").fd, VSCHED_IOC_ENROL, 0));
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_HAND_OFF, HAND_OFF(ids[i], 1)));
		EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_KICK, KICK(0, ids[i])));
	}
	EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_HAND_OFF, HAND_OFF(0, 1)));
	EXPECT_EQ(-EINVAL, call(m.fd, VSCHED_IOC_HAND_OFF, HAND_OFF(1, 1UL << 32)));
	pthread_create(&thread, NULL, hand_off_as_first, &m);
	pthread_join(thread, &result);
	EXPECT_EQ(-EINVAL, (long)result);
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_KICK, KICK(m.at.cpus - 1, 1)));
}

TEST(a_signal_or_a_timeout_withdraws_a_hand_off)
{
	struct itimerval often = { { 0, 5000 }, { 0, 5000 } };
	struct member m = join("abi");

	enrol(&m);
	EXPECT_EQ(-ETIMEDOUT, VDSO(&m, hand_off)(m.local, m.self, 1));
	EXPECT_EQ(0U, LOAD(m.lane->spares));
	interrupt_on(SIGALRM);
	setitimer(ITIMER_REAL, &often, NULL);
	EXPECT_EQ(-EINTR, VDSO(&m, hand_off)(m.local, m.self, 0));
	EXPECT_EQ(0U, LOAD(m.lane->spares));
	EXPECT_EQ((__u32)VSCHED_CARRIER_STRAY, LOAD(m.self->state));
}

TEST(a_moved_carrier_is_told)
{
	struct member m = join("abi");
	struct vsched_task task = {};
	int cpu = get_nprocs() - 1;

	enrol(&m);
	wake(&m, &task);
	pin(cpu);
	EXPECT_EQ(cpu ? -EXDEV : 0, VDSO(&m, hand_off)(m.local, m.self, 0));
	EXPECT_EQ((__u32)cpu, LOAD(m.self->cpu));
}

TEST(detach_ends_waits_and_later_calls)
{
	struct member m = join("abi");
	struct vsched_lane *lane = (void *)m.at.lanes;
	pthread_t thread;
	void *result;

	pthread_create(&thread, NULL, wait_for_work, &m);
	while (!LOAD(lane->spares))
		sched_yield();
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_DETACH, 0));
	pthread_join(thread, &result);
	EXPECT_EQ(-ENOTCONN, (long)result);
	EXPECT_TRUE(all_calls_get(m.fd, ENOTCONN));
	EXPECT_REFUSED(EBUSY, m.fd, (void)at);
	EXPECT_FALSE(has_members("abi"));
	/* The pages stay mapped. */
	EXPECT_EQ(0U, LOAD(lane->spares));
}

TEST(the_mapping_goes_whole_and_ends_the_membership)
{
	struct member m = join("abi");
	size_t size = m.at.image + m.at.size_mapped - m.at.hints;
	void *pages = (void *)m.at.hints, *elsewhere = shared_memory(size);

	enrol(&m);
	EXPECT_EQ(-1, munmap((void *)m.at.lanes, PAGE));
	EXPECT_EQ(MAP_FAILED, mremap(pages, size, 2 * size, MREMAP_MAYMOVE));
	EXPECT_EQ(MAP_FAILED, mremap(pages, 0, size, MREMAP_MAYMOVE));
	EXPECT_EQ(0, madvise(pages, size, MADV_DONTNEED));
	EXPECT_EQ(1U, LOAD(m.self->id));
	EXPECT_TRUE(has_members("abi"));
	EXPECT_EQ(MAP_FAILED, mremap(pages, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere));
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_KICK, 0));
	EXPECT_EQ(0, munmap(pages, size));
	EXPECT_TRUE(all_calls_get(m.fd, ENOTCONN));
	EXPECT_FALSE(has_members("abi"));
}

TEST(a_forked_child_is_a_stranger)
{
	struct member m = join("abi");
	pid_t child;

	enrol(&m);
	/* It must not get the pages even on request. */
	madvise((void *)m.at.queues, m.at.image + m.at.size_mapped - m.at.queues, MADV_DOFORK);
	child = fork();
	if (!child) {
		struct vsched_attach at = request("abi");

		MUST(all_calls_get(m.fd, EPERM));
		MUST(attach(m.fd, &at) == -EBUSY);
		MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, m.fd, 0) == MAP_FAILED);
		MUST(msync((void *)m.at.queues, PAGE, MS_ASYNC) < 0 && errno == ENOMEM);
		MUST(msync((void *)m.at.hints, PAGE, MS_ASYNC) < 0 && errno == ENOMEM);
		_exit(0);
	}
	EXPECT_TRUE(succeeds(child));
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_KICK, 0));
}

/* A child attaches through @fd, takes the baton, and then execs @program or, with none, exits. */
static pid_t attach_in_child(int fd, const char *program)
{
	int gone[2];
	pid_t child;
	char byte;

	MUST(pipe2(gone, O_CLOEXEC) == 0);
	child = fork();
	if (!child) {
		struct member m = { .fd = fd, .at = request("abi") };
		struct vsched_task task = {};

		MUST(attach(fd, &m.at) == 0);
		enrol(&m);
		wake(&m, &task);
		next_task(&m, NULL);
		MUST(!program || execlp(program, program, "1000", NULL) == 0);
		_exit(0);
	}
	close(gone[1]);
	MUST(read(gone[0], &byte, 1) == 0);
	return child;
}

TEST(exit_ends_the_membership_though_the_file_stays_open)
{
	int fd = open_device();

	EXPECT_TRUE(succeeds(attach_in_child(fd, NULL)));
	EXPECT_FALSE(has_members("abi"));
	EXPECT_TRUE(all_calls_get(fd, EPERM));
}

TEST(exec_ends_the_membership)
{
	pid_t child = attach_in_child(open_device(), "sleep");

	/* The old address space may outlive the files that exec closes. */
	while (has_members("abi"))
		sched_yield();
	take_turns("abi");
	EXPECT_EQ(0, waitpid(child, NULL, WNOHANG));
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

/* Runs @body in a new process that shares the caller's address space. */
static pid_t share_memory_with(int (*body)(void *), void *argument, int flags)
{
	static char stack[16 * PAGE] __attribute__((aligned(16)));
	pid_t child = clone(body, stack + sizeof(stack), CLONE_VM | SIGCHLD | flags, argument);

	MUST(child > 0);
	return child;
}

static int enrol_and_exec(void *member)
{
	enrol(member);
	return execlp("sleep", "sleep", "1000", NULL);
}

TEST(exec_frees_the_seat_though_the_address_space_lives)
{
	struct member m = join("abi");
	pid_t child = share_memory_with(enrol_and_exec, &m, CLONE_VFORK);

	EXPECT_TRUE(EVENTUALLY(LOAD(m.self->state) == VSCHED_CARRIER_FREE));
	EXPECT_TRUE(is_killed(child));
	/* It was not the process that attached, so its end is not the member's, even later. */
	usleep(1200000);
	EXPECT_EQ(0, call(m.fd, VSCHED_IOC_KICK, 0));
}

static int hold_memory(void *unused)
{
	return pause();
}

TEST(exit_ends_the_membership_though_the_address_space_lives)
{
	pid_t *holder = shared_memory(sizeof(*holder)), child;

	close(open_device());
	child = fork();
	if (!child) {
		struct member m = join("abi");

		enrol(&m);
		*holder = share_memory_with(hold_memory, NULL, CLONE_PARENT);
		_exit(0);
	}
	ASSERT_TRUE(succeeds(child));
	EXPECT_TRUE(EVENTUALLY(!has_members("abi")));
	EXPECT_TRUE(is_killed(*holder));
}

TEST(rmmod_is_refused_while_in_use)
{
	struct member m = join("abi");

	ASSERT_EQ(-1, syscall(SYS_delete_module, "vsched", O_NONBLOCK));
	EXPECT_EQ(EWOULDBLOCK, errno);
	/* The mapping alone is a use. */
	close(m.fd);
	ASSERT_EQ(-1, syscall(SYS_delete_module, "vsched", O_NONBLOCK));
	EXPECT_EQ(EWOULDBLOCK, errno);
}

FIXTURE(fuzz) {};
FIXTURE_SETUP(fuzz) {}
FIXTURE_TEARDOWN(fuzz) {}

/* VSCHED_FUZZ_CALLS and VSCHED_FUZZ_SEED make it longer, or different. */
TEST_F_TIMEOUT(fuzz, spares_the_kernel_and_another_domain, LONG_TIMEOUT)
{
	unsigned long calls = from_environment("VSCHED_FUZZ_CALLS", short_or_full(12000, 1000000));
	unsigned long seed = from_environment("VSCHED_FUZZ_SEED", 1);
	bool *is_over = shared_memory(sizeof(*is_over));
	pid_t bystander;

	TH_LOG("%lu calls, seed %lu", calls, seed);
	close(open_device());
	bystander = fork_bound();
	if (!bystander) {
		do {
			take_turns("bystander");
		} while (!LOAD(*is_over));
		_exit(0);
	}
	fuzz(calls, seed);
	/* Or it never got past the checks of arguments. */
	for (unsigned int nr = 0; nr < FUZZ_COMMANDS; nr++) {
		EXPECT_LT(0UL, fuzz_successes[nr])
			TH_LOG("ioctl %u never succeeded", nr);
	}
	*is_over = true;
	EXPECT_TRUE(succeeds(bystander));
	EXPECT_FALSE(has_members("fuzz"));
}

TEST_HARNESS_MAIN
