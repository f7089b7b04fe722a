/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Two members whose threads make wrong calls, while another overwrites their shared pages. */
#ifndef VSCHED_TESTS_FUZZ_H
#define VSCHED_TESTS_FUZZ_H

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "source.h"

#define FUZZ_CALLERS	4
#define FUZZ_CALLS	250	/* of one caller in one round */
#define FUZZ_COMMANDS	(_IOC_NR(VSCHED_IOC_TRACE) + 1)
#define FUZZ_SOURCES	12	/* few, so that calls meet at them */

/* By the number of the ioctl. */
static unsigned long fuzz_successes[FUZZ_COMMANDS];

struct caller {
	const struct member *member;
	/* An eventfd, which all of a round share. */
	int file;
	pthread_t thread;
	__u64 seed;
	int calls;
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

	switch (draw(seed) % 9) {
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
	case 7:
		return ARMED | (x & 0x300010007);
	default:
		return x;
	}
}

/* Makes one call, which must succeed or fail with an error that vsched.h has a meaning for. */
static int try(int fd, unsigned int command, unsigned long argument)
{
	static const int errors[] = {
		EADDRINUSE, EAGAIN, EBADF, EBUSY, EEXIST, EFAULT, EINTR, EINVAL, EMSGSIZE, ENOENT,
		ENOTCONN, ENOTTY, EPERM, EPIPE, EPROTO, EPROTOTYPE, ETIMEDOUT, EXDEV,
	};
	int result = call(fd, command, argument);

	if (result >= 0) {
		MUST(_IOC_NR(command) < FUZZ_COMMANDS);
		__atomic_add_fetch(&fuzz_successes[_IOC_NR(command)], 1, __ATOMIC_RELAXED);
		return result;
	}
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (result == -errors[i])
			return result;
	ksft_exit_fail_msg("ioctl %#x with %#lx gave %d\n", command, argument, result);
}

/* Calls with a good @request, of which half the time one word is spoilt. */
static int try_spoilt(__u64 *seed, int fd, unsigned int command, void *request)
{
	size_t size = _IOC_SIZE(command);
	__u32 word = garbage(seed);
	size_t at = draw(seed) % (2 * size) & -sizeof(word);

	if (at < size)
		memcpy(request + at, &word, sizeof(word));
	return try(fd, command, (unsigned long)request);
}

static void attach_badly(__u64 *seed)
{
	struct member m = { .fd = open_device(), .at = request("fuzz") };

	memset(&m.at.settings, 0xff, sizeof(m.at.settings));
	if (try_spoilt(seed, m.fd, VSCHED_IOC_ATTACH, &m.at)) {
		close(m.fd);
		return;
	}
	if (draw(seed) % 2)
		MUST(try(m.fd, VSCHED_IOC_DETACH, 0) == 0);
	leave(&m);
}

/* Whoever is found, even the other domain's member, must not notice. */
static void observe_badly(__u64 *seed)
{
	/* Where the last search ended, so that all members have their turn. */
	static __thread __u64 last;
	struct vsched_observe seen = { .size = sizeof(seen), .id = last };
	int fd = open_device();

	last = 0;
	if (!try_spoilt(seed, fd, VSCHED_IOC_OBSERVE, &seen)) {
		volatile char *pages = mmap(NULL, seen.end, PROT_READ, MAP_SHARED, fd, 0);

		last = seen.id;
		MUST(pages != MAP_FAILED);
		(void)pages[draw(seed) % seen.end];
		MUST(munmap((void *)pages, seen.end) == 0);
		/* There is nothing past the end. */
		pages = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, seen.end + (garbage(seed) >> 2 & -PAGE));
		MUST(pages != MAP_FAILED && madvise((void *)pages, PAGE, MADV_POPULATE_READ) == -1);
		MUST(munmap((void *)pages, PAGE) == 0);
	}
	try(fd, VSCHED_IOC_TRACE, garbage(seed));
	close(fd);
}

/* Mostly an index that is meant for the @kind of binding. */
static __u64 some_source(__u64 *seed, int kind)
{
	return draw(seed) % 4 ? (__u64)kind : draw(seed) % FUZZ_SOURCES;
}

static void use_a_source(struct caller *caller, __u32 cpu)
{
	__u64 *seed = &caller->seed, end = some_source(seed, END + draw(seed) % 2);
	struct vsched_link link = { sizeof(link), end, TYPE, 0, { 'a' + draw(seed) % 2 } };
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = end };
	struct vsched_figures figures = { .size = sizeof(figures), .source = some_source(seed, PROBE) };
	struct vsched_probe probe = { sizeof(probe), figures.source, cpu, draw(seed) % 8, 5000 };
	int fd = caller->member->fd;

	switch (draw(seed) % 16) {
	case 0:
		try(fd, VSCHED_IOC_WATCH, some_source(seed, WATCH) << VSCHED_WATCH_SOURCE_SHIFT |
		    (draw(seed) % 2 ? (__u64)caller->file : draw(seed) % 16));
		break;
	case 1 ... 3:
		try(fd, VSCHED_IOC_UNBIND, draw(seed) % 2 ? end : draw(seed) % FUZZ_SOURCES);
		break;
	case 4:
		link.source = some_source(seed, LISTENER);
		link.bytes = BYTES;
		try_spoilt(seed, fd, VSCHED_IOC_LISTEN, &link);
		break;
	case 5 ... 6:
		try_spoilt(seed, fd, VSCHED_IOC_CONNECT, &link);
		break;
	case 7 ... 8:
		try(fd, VSCHED_IOC_ACCEPT, end << VSCHED_ACCEPT_SOURCE_SHIFT | some_source(seed, LISTENER));
		break;
	case 9:
		if (try_spoilt(seed, fd, VSCHED_IOC_MAP, &memory))
			break;
		((volatile char *)memory.address)[memory.bytes - 1]++;
		MUST(munmap((void *)memory.address, memory.bytes) == 0);
		break;
	case 10:
		try_spoilt(seed, fd, VSCHED_IOC_PROBE, &probe);
		break;
	case 11:
		try_spoilt(seed, fd, VSCHED_IOC_FIGURES, &figures);
		break;
	default:
		MUST(eventfd_write(caller->file, 1) == 0);
		try(fd, VSCHED_IOC_RING, (__u16)garbage(seed) * (1UL << VSCHED_RING_LOAN_SHIFT) | end);
	}
}

static void *make_calls(void *argument)
{
	static const unsigned int take_numbers[] = {
		VSCHED_IOC_ENROL, VSCHED_IOC_HAND_OFF, VSCHED_IOC_KICK, VSCHED_IOC_WATCH,
		VSCHED_IOC_UNBIND, VSCHED_IOC_ACCEPT, VSCHED_IOC_RING, VSCHED_IOC_TRACE,
	}, take_addresses[] = {
		VSCHED_IOC_ATTACH, VSCHED_IOC_LISTEN, VSCHED_IOC_CONNECT, VSCHED_IOC_MAP,
		VSCHED_IOC_PROBE, VSCHED_IOC_FIGURES, VSCHED_IOC_OBSERVE,
	};
	struct caller *caller = argument;
	int fd = caller->member->fd, id = 0, result;
	__u64 *seed = &caller->seed;

	for (int i = 0; i < FUZZ_CALLS; i++) {
		__u64 cpu = draw(seed) % (caller->member->at.cpus + 1), wild = garbage(seed);
		/* Bit 62 keeps it out of this program's own memory. */
		__u64 address = wild | 1ULL << 62;

		switch (draw(seed) % 64) {
		case 0 ... 2:
			result = try(fd, VSCHED_IOC_ENROL, cpu);
			id = result > 0 ? result : id;
			break;
		case 3 ... 8:
			try(fd, VSCHED_IOC_HAND_OFF, id | wild % 2 << VSCHED_HAND_OFF_TIMEOUT_SHIFT);
			break;
		case 9:
			observe_badly(seed);
			break;
		case 10 ... 19:
			try(fd, VSCHED_IOC_KICK, cpu | draw(seed) % 4 << VSCHED_KICK_CARRIER_SHIFT);
			break;
		case 20:
			attach_badly(seed);
			break;
		case 21 ... 22:
			/* A carrier that moves and blocks. */
			pin(cpu % get_nprocs());
			usleep(1);
			try(fd, draw(seed) % 32 ? VSCHED_IOC_VERSION : VSCHED_IOC_DETACH, wild);
			break;
		case 23 ... 25:
			try(fd, take_addresses[draw(seed) % ARRAY_SIZE(take_addresses)], address);
			break;
		case 26 ... 28:
			try(fd, (draw(seed) & 0xffff00ff) | VSCHED_IOC_MAGIC << 8, address);
			break;
		case 29 ... 40:
			try(fd, take_numbers[draw(seed) % ARRAY_SIZE(take_numbers)], wild);
			break;
		default:
			use_a_source(caller, cpu);
		}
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
	overwrite(seed, (__u64)&((struct vsched_lane *)at->lanes)[cpu].change_count, sizeof(__u64));
	overwrite(seed, at->carriers, 4 * sizeof(struct vsched_carrier));
	overwrite(seed, at->sources, FUZZ_SOURCES * sizeof(struct vsched_source));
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

static void fuzz_round(__u64 *seed, bool is_thorough)
{
	struct vsched_attach wanted = request("fuzz");
	struct caller callers[FUZZ_CALLERS];
	struct member members[2];
	int file = eventfd(0, 0);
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
		callers[i] = (struct caller){ .member = &members[i % 2], .file = file, .seed = draw(seed) };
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
		done += !pthread_tryjoin_np(callers[done].thread, NULL);
	}
	leave(&members[0]);
	leave(&members[1]);
	close(file);
}

/* Makes at least @calls calls. */
static void fuzz(unsigned long calls, __u64 seed)
{
	interrupt_on(SIGUSR1);
	for (unsigned long round = 0; round * FUZZ_CALLERS * FUZZ_CALLS < calls; round++)
		fuzz_round(&seed, round % 8 == 0);
}

#endif /* VSCHED_TESTS_FUZZ_H */
