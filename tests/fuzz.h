/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Two members whose threads make wrong calls, while another overwrites their shared pages. */
#ifndef VSCHED_TESTS_FUZZ_H
#define VSCHED_TESTS_FUZZ_H

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "member.h"

#define FUZZ_CALLERS	4
#define FUZZ_CALLS	250	/* of one caller in one round */

struct caller {
	const struct member *member;
	pthread_t thread;
	__u64 seed;
	int calls;
	int grants;
};

static void do_nothing(int signal)
{
}

/* Has @signal interrupt system calls, and nothing more. */
static void interrupt_on(int signal)
{
	struct sigaction action = { .sa_handler = do_nothing };

	sigaction(signal, &action, NULL);
}

/* SplitMix64. */
static __u64 draw(__u64 *seed)
{
	__u64 x = *seed += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

/* Plain noise would seldom be an id, a key or a deadline. */
static __u64 garbage(__u64 *seed)
{
	__u64 x = draw(seed);
	struct timespec now;

	switch (draw(seed) % 8) {
	case 0 ... 1:
		return 0;
	case 2:
		return x & 0x700010007;
	case 3:
		return x >> 1;
	case 4:
		return -1ULL >> x % 64;
	case 5:
		clock_gettime(CLOCK_MONOTONIC, &now);
		return now.tv_sec * 1000000000ULL + now.tv_nsec + x % 2000000;
	case 6:
		return VSCHED_ACCEPTS_ANY;
	default:
		return x;
	}
}

static int attach_badly(__u64 *seed)
{
	struct member m = { .fd = open_device(), .at = request("fuzz") };
	int result;

	memset(&m.at.settings, 0xff, sizeof(m.at.settings));
	((__u32 *)&m.at)[draw(seed) % (sizeof(m.at) / sizeof(__u32))] = garbage(seed);
	result = attach(m.fd, &m.at);
	if (result)
		close(m.fd);
	else
		leave(&m);
	return result;
}

static bool is_documented(int result)
{
	static const int errors[] = {
		EBADF, EBUSY, EEXIST, EFAULT, EINTR, EINVAL, ENOENT, ENOTCONN, ENOTTY, EPERM, EPIPE,
		EPROTO, ETIMEDOUT, EXDEV,
	};

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (result == -errors[i])
			return true;
	return result >= 0;
}

static void *make_calls(void *argument)
{
	struct caller *caller = argument;
	int fd = caller->member->fd, id = 0, result;
	__u64 *seed = &caller->seed;

	for (int i = 0; i < FUZZ_CALLS; i++) {
		__u64 cpu = draw(seed) % (caller->member->at.cpus + 1), wild = garbage(seed);

		switch (draw(seed) % 32) {
		case 0 ... 1:
			result = call(fd, VSCHED_IOC_ENROL, cpu);
			id = result > 0 ? result : id;
			break;
		case 2 ... 5:
			result = call(fd, VSCHED_IOC_HAND_OFF, id | wild % 2 << VSCHED_HAND_OFF_TIMEOUT_SHIFT);
			caller->grants += !result;
			break;
		case 6 ... 13:
			result = call(fd, VSCHED_IOC_KICK, cpu | draw(seed) % 4 << VSCHED_KICK_CARRIER_SHIFT);
			break;
		case 14:
			result = attach_badly(seed);
			break;
		case 15:
			/* A carrier that moves and blocks. */
			pin(cpu % get_nprocs());
			usleep(1);
			result = call(fd, wild % 32 ? VSCHED_IOC_VERSION : VSCHED_IOC_DETACH, wild);
			break;
		case 16 ... 17:
			/* Bit 62 keeps it out of this program's own memory. */
			result = call(fd, VSCHED_IOC_ATTACH, wild | 1ULL << 62);
			break;
		case 18 ... 19:
			result = call(fd, (draw(seed) & 0xffff00ff) | VSCHED_IOC_MAGIC << 8, wild);
			break;
		default:
			result = call(fd, VSCHED_IOC_ENROL + draw(seed) % 3, wild | (id ? 0 : 1ULL << 62));
		}
		MUST(is_documented(result));
		__atomic_store_n(&caller->calls, i + 1, __ATOMIC_RELEASE);
	}
	return NULL;
}

static void overwrite(__u64 *seed, __u64 address, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(__u64))
		*(volatile __u64 *)(address + at) = garbage(seed);
}

/* The words that the module reads. */
static void overwrite_live_words(__u64 *seed, const struct vsched_attach *at)
{
	__u64 cpu = draw(seed) % at->cpus;

	overwrite(seed, at->hints + cpu * sizeof(struct vsched_hints), sizeof(__u64));
	overwrite(seed, at->lanes + cpu * sizeof(struct vsched_lane),
		  offsetof(struct vsched_lane, source_groups));
	overwrite(seed, at->carriers, 4 * sizeof(struct vsched_carrier));
}

/* Takes the pages from under a member. They stay writable, as something or other. */
static void remap(__u64 *seed, const struct vsched_attach *at, size_t size)
{
	void *pages = (void *)at->hints;

	switch (draw(seed) % 4) {
	case 0:
		mmap(pages, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		break;
	case 1:
		mprotect(pages, size, PROT_NONE);
		mprotect(pages, size, PROT_READ | PROT_WRITE);
		break;
	case 2:
		MUST(mremap(pages, size, 2 * size, MREMAP_MAYMOVE) == MAP_FAILED);
		break;
	default:
		madvise(pages, size, MADV_DONTNEED);
	}
}

/* Returns how many hand-offs were granted. */
static unsigned long fuzz_round(__u64 *seed, bool is_thorough)
{
	struct vsched_attach wanted = request("fuzz");
	struct caller callers[FUZZ_CALLERS];
	struct member members[2];
	unsigned long grants = 0;
	bool is_remapped = false;
	size_t size;

	wanted.settings.policy = draw(seed) % 3;
	wanted.settings.slice_ms = 1;
	wanted.settings.grace_us = draw(seed) % 300;
	wanted.settings.share_percent = draw(seed) % (VSCHED_MAX_SHARE + 1);
	for (int i = 0; i < 2; i++) {
		members[i] = (struct member){ .fd = open_device(), .at = wanted };
		MUST(attach(members[i].fd, &members[i].at) == 0);
	}
	size = members[0].at.image + members[0].at.size_mapped - members[0].at.hints;
	for (int i = 0; i < FUZZ_CALLERS; i++) {
		callers[i] = (struct caller){ .member = &members[i % 2], .seed = draw(seed) };
		MUST(pthread_create(&callers[i].thread, NULL, make_calls, &callers[i]) == 0);
	}
	if (is_thorough)
		overwrite(seed, members[1].at.hints, size);

	for (int done = 0; done < FUZZ_CALLERS; usleep(100)) {
		overwrite_live_words(seed, &members[draw(seed) % 2].at);
		if (!is_remapped && LOAD(callers[0].calls) > FUZZ_CALLS / 2) {
			remap(seed, &members[0].at, size);
			is_remapped = true;
		}
		/* A hand-off may wait for ever. */
		pthread_kill(callers[done + draw(seed) % (FUZZ_CALLERS - done)].thread, SIGUSR1);
		if (!pthread_tryjoin_np(callers[done].thread, NULL))
			grants += callers[done++].grants;
	}
	leave(&members[0]);
	leave(&members[1]);
	return grants;
}

/* Makes at least @calls calls, and returns how many were hand-offs that got the baton. */
static unsigned long fuzz(unsigned long calls, __u64 seed)
{
	unsigned long grants = 0;

	interrupt_on(SIGUSR1);
	for (unsigned long round = 0; round * FUZZ_CALLERS * FUZZ_CALLS < calls; round++)
		grants += fuzz_round(&seed, round % 8 == 0);
	return grants;
}

#endif /* VSCHED_TESTS_FUZZ_H */
