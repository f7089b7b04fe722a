// SPDX-License-Identifier: MIT OR Apache-2.0
/* The module can be unloaded after any use, and works when it is loaded again. */

#include "source.h"
#include "system.h"

FIXTURE(reload) {
	int module;
};

FIXTURE_SETUP(reload)
{
	const char *path = module_path();

	close(open_device());
	self->module = open(path, O_RDONLY);
	if (self->module < 0)
		SKIP(return, "there is no %s: set VSCHED_MODULE to the path of vsched.ko", path);
	/* An earlier program's processes may still be on their way out. */
	ASSERT_TRUE(EVENTUALLY(unload() == 0));
}

FIXTURE_TEARDOWN(reload)
{
	load(self->module);
}

/* Takes the baton with a timer set, which leaves the run queue's alarm running. */
static void hold_the_baton(struct member *m, int cpu)
{
	struct vsched_task task = {};

	enrol_on(m, cpu);
	wake(m, &task);
	next_task(m, NULL);
	m->lane->timers[0].deadline = nanoseconds(CLOCK_MONOTONIC) + 2000000;
	__atomic_store_n(&m->lane->timers_changed, 1, __ATOMIC_RELEASE);
	MUST(VDSO(m, kick)(m->local, 0) == 0);
}

TEST_F_TIMEOUT(reload, straight_after_the_last_member_exits, LONG_TIMEOUT)
{
	for (unsigned long cycle = 0; cycle < short_or_full(10, 500); cycle++) {
		struct job ours[] = { JOB('a', 7, 2), {} }, theirs[] = { JOB('B', 7, 2), {} };
		pid_t child;

		ASSERT_EQ(0, load(self->module));
		child = fork();
		if (!child) {
			struct member m = join("reload");

			run_in_two_processes("reload", ours, theirs, "aBaB");
			hold_the_baton(&m, cycle % m.at.cpus);
			bind_everything(&m, (cycle + 1) % m.at.cpus);
			_exit(0);
		}
		ASSERT_TRUE(succeeds(child));
		ASSERT_EQ(0, unload());
		ASSERT_EQ(-1, access("/dev/vsched", F_OK));
	}
}

/* Comes and goes whenever the module is there, and counts its visits. */
static void visit(int *visits)
{
	for (;; usleep(3000)) {
		struct member m = { .fd = open("/dev/vsched", O_RDWR), .at = request("reload") };

		if (m.fd < 0) {
			MUST(errno == ENOENT || errno == ENODEV || errno == ENXIO);
			continue;
		}
		MUST(attach(m.fd, &m.at) == 0);
		hold_the_baton(&m, LOAD(*visits) % m.at.cpus);
		leave(&m);
		__atomic_add_fetch(visits, 1, __ATOMIC_RELEASE);
	}
}

TEST_F_TIMEOUT(reload, while_a_member_comes_and_goes, LONG_TIMEOUT)
{
	int *visits = shared_memory(sizeof(*visits));
	pid_t visitor = fork_bound();

	if (!visitor)
		visit(visits);
	for (unsigned long cycle = 0; cycle < short_or_full(5, 100); cycle++) {
		int before = LOAD(*visits), result;

		ASSERT_EQ(0, load(self->module));
		ASSERT_TRUE(EVENTUALLY(LOAD(*visits) > before));
		while ((result = unload()) == -EWOULDBLOCK)
			usleep(500);
		ASSERT_EQ(0, result);
	}
	EXPECT_TRUE(is_killed(visitor));
}

TEST_HARNESS_MAIN
