/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The sources of a member written in C. */
#ifndef VSCHED_TESTS_SOURCE_H
#define VSCHED_TESTS_SOURCE_H

#include "member.h"

#define ARMED	(1ULL << VSCHED_INTEREST_ARMED_SHIFT)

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

#endif /* VSCHED_TESTS_SOURCE_H */
