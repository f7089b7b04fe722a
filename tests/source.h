/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The sources of a member written in C. */
#ifndef VSCHED_TESTS_SOURCE_H
#define VSCHED_TESTS_SOURCE_H

#include <sys/eventfd.h>

#include "member.h"

#define ARMED	(1ULL << VSCHED_INTEREST_ARMED_SHIFT)
#define LOAN(priority)	(((priority) + 1) << VSCHED_RING_LOAN_SHIFT)

/* The size and the fingerprint of a link. */
#define BYTES	(2 * PAGE + 8)
#define TYPE	0x1234

/* The sources that tests bind. */
enum { LISTENER = 1, END, OTHER, WATCH, PROBE };

static inline int unbind(struct member *m, int source)
{
	return call(m->fd, VSCHED_IOC_UNBIND, source);
}

static inline struct vsched_source *source(struct member *m, int index)
{
	return (struct vsched_source *)m->at.sources + index;
}

static inline int take(struct member *m, int index)
{
	return __atomic_exchange_n(&source(m, index)->ready, 0, __ATOMIC_ACQUIRE);
}

static inline int watch(struct member *m, unsigned long source, int fd)
{
	return call(m->fd, VSCHED_IOC_WATCH, source << VSCHED_WATCH_SOURCE_SHIFT | (__u32)fd);
}

static inline int meet(struct member *m, int command, int source, __u64 fingerprint, __u64 bytes)
{
	struct vsched_link link = { sizeof(link), source, fingerprint, bytes, "name" };

	return call(m->fd, command, (unsigned long)&link);
}

static inline int offer(struct member *m)
{
	return meet(m, VSCHED_IOC_LISTEN, LISTENER, TYPE, BYTES);
}

static inline int dial(struct member *m, int source)
{
	return meet(m, VSCHED_IOC_CONNECT, source, TYPE, 0);
}

static inline int answer(struct member *m, unsigned long source)
{
	return call(m->fd, VSCHED_IOC_ACCEPT, source << VSCHED_ACCEPT_SOURCE_SHIFT | LISTENER);
}

static inline int ring(struct member *m, int argument)
{
	return call(m->fd, VSCHED_IOC_RING, argument);
}

/* NULL if it is refused. */
static inline char *map(struct member *m, int source)
{
	struct vsched_link_memory memory = { .size = sizeof(memory), .source = source };

	if (call(m->fd, VSCHED_IOC_MAP, (unsigned long)&memory))
		return NULL;
	MUST(memory.bytes == BYTES);
	return (char *)memory.address;
}

static inline int start_probe(struct member *m, __u32 cpu, __u32 priority, __u32 period_us)
{
	struct vsched_probe probe = { sizeof(probe), PROBE, cpu, priority, period_us };

	return call(m->fd, VSCHED_IOC_PROBE, (unsigned long)&probe);
}

/* Binds one of each kind, all armed: a link from @m to itself, a ready file and a probe on @cpu. */
static inline void bind_everything(struct member *m, int cpu)
{
	int fd = eventfd(1, 0);

	for (int i = LISTENER; i <= PROBE; i++)
		source(m, i)->interest = ARMED | (__u64)cpu << VSCHED_INTEREST_CPU_SHIFT | 100;
	MUST(offer(m) == 0 && dial(m, END) == 0 && answer(m, OTHER) == 0 && ring(m, END) == 0);
	MUST(watch(m, WATCH, fd) == 0 && close(fd) == 0);
	MUST(start_probe(m, cpu, 100, 1000) == 0);
}

#endif /* VSCHED_TESTS_SOURCE_H */
