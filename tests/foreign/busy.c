// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Keeps a domain busy: on each CPU, two members pass the baton back and forth. With an argument,
 * it only checks that another copy is doing so.
 */

#include <sys/sysinfo.h>

#include "system.h"

static void pass_the_baton(int cpu)
{
	struct member m = join("busy");
	struct vsched_task task = {};

	enrol_on(&m, cpu);
	wake(&m, &task);
	for (next_task(&m, NULL);;)
		next_task(&m, &task);
}

static int await_progress(void)
{
	const struct vsched_queue *queues = (void *)join("busy").at.queues;

	for (int cpu = 0; cpu < get_nprocs(); cpu++) {
		__u64 before = LOAD(queues[cpu].hand_offs);

		MUST(EVENTUALLY(LOAD(queues[cpu].hand_offs) > before + 10));
	}
	return KSFT_PASS;
}

int main(int argc, char **argv)
{
	/* This is no harness program. */
	(void)test_harness_run;
	if (argc > 1)
		return await_progress();
	for (int i = 0; i < 2 * get_nprocs(); i++)
		if (!fork_bound())
			pass_the_baton(i / 2);
	/* None of them should end. */
	wait(NULL);
	return KSFT_FAIL;
}
