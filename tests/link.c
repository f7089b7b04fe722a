// SPDX-License-Identifier: MIT OR Apache-2.0
/* Links between members: meeting, ringing and parting. */

#include "source.h"

#include <signal.h>

static void pair(struct member *server, struct member *client)
{
	MUST(offer(server) == 0 && dial(client, END) == 0 && answer(server, END) == 0);
	MUST(take(server, LISTENER) == VSCHED_READY_BELL && take(client, END) == VSCHED_READY_LINKED);
}

FIXTURE(link) {
	struct member server, client;
};

FIXTURE_SETUP(link)
{
	self->server = join(_metadata->name);
	self->client = join(_metadata->name);
}

FIXTURE_TEARDOWN(link)
{
}

TEST_F(link, the_ends_share_memory_and_ring_each_other)
{
	pair(&self->server, &self->client);
	map(&self->client, END)[BYTES - 1] = 'x';
	EXPECT_EQ('x', map(&self->server, END)[BYTES - 1]);
	ASSERT_EQ(0, ring(&self->client, END));
	EXPECT_EQ(VSCHED_READY_BELL, take(&self->server, END));
	EXPECT_EQ(0, take(&self->client, END));
	ASSERT_EQ(0, ring(&self->server, END));
	EXPECT_EQ(VSCHED_READY_BELL, take(&self->client, END));

	ASSERT_EQ(0, dial(&self->client, OTHER));
	EXPECT_EQ(0, map(&self->client, OTHER)[BYTES - 1]);
}

TEST_F(link, either_may_come_first)
{
	ASSERT_EQ(0, dial(&self->client, END));
	EXPECT_EQ(0, take(&self->client, END));
	EXPECT_EQ(NULL, map(&self->client, END));
	EXPECT_EQ(-EPIPE, ring(&self->client, END));
	ASSERT_EQ(0, offer(&self->server));
	EXPECT_EQ(VSCHED_READY_LINKED, take(&self->client, END));
	EXPECT_EQ(VSCHED_READY_BELL, take(&self->server, LISTENER));
	EXPECT_EQ(0, answer(&self->server, END));
	EXPECT_EQ(-EAGAIN, answer(&self->server, OTHER));
}

TEST_F(link, another_fingerprint_is_refused)
{
	ASSERT_EQ(0, meet(&self->client, VSCHED_IOC_CONNECT, END, TYPE + 1, 0));
	ASSERT_EQ(0, offer(&self->server));
	EXPECT_EQ(VSCHED_READY_MISMATCH, take(&self->client, END));
	EXPECT_EQ(NULL, map(&self->client, END));
	EXPECT_EQ(-EPROTOTYPE, meet(&self->client, VSCHED_IOC_CONNECT, OTHER, TYPE + 1, 0));
	EXPECT_EQ(-EAGAIN, answer(&self->server, END));
}

TEST_F(link, names_belong_to_one_domain)
{
	struct member stranger = join("elsewhere");

	ASSERT_EQ(0, offer(&self->server));
	EXPECT_EQ(-EADDRINUSE, offer(&self->client));
	ASSERT_EQ(0, dial(&stranger, END));
	EXPECT_EQ(0, take(&stranger, END));
	EXPECT_EQ(0, offer(&stranger));
}

TEST_F(link, what_a_killed_caller_wrote_is_delivered)
{
	pid_t child;

	ASSERT_EQ(0, offer(&self->server));
	child = fork();
	if (!child) {
		struct member m = join(_metadata->name);

		MUST(dial(&m, END) == 0);
		*map(&m, END) = 'x';
		raise(SIGKILL);
	}
	ASSERT_EQ(child, waitpid(child, NULL, 0));
	ASSERT_EQ(0, answer(&self->server, END));
	EXPECT_EQ(VSCHED_READY_GONE, take(&self->server, END));
	EXPECT_EQ('x', *map(&self->server, END));
}

TEST_F(link, old_ends_never_reach_a_newcomer)
{
	struct member newcomer = join(_metadata->name);

	pair(&self->server, &self->client);
	ASSERT_EQ(0, dial(&self->client, OTHER));
	take(&self->client, OTHER);
	leave(&self->server);
	EXPECT_EQ(VSCHED_READY_GONE, take(&self->client, END));
	EXPECT_EQ(VSCHED_READY_GONE, take(&self->client, OTHER));

	ASSERT_EQ(0, offer(&newcomer));
	EXPECT_EQ(-EPIPE, ring(&self->client, END));
	EXPECT_EQ(-EPIPE, ring(&self->client, OTHER));
	EXPECT_EQ(-EAGAIN, answer(&newcomer, END));
	EXPECT_EQ(0, take(&newcomer, LISTENER));
}

TEST_F(link, closing_one_end_tells_the_other)
{
	pair(&self->server, &self->client);
	ASSERT_EQ(0, unbind(&self->server, LISTENER));
	EXPECT_EQ(0, take(&self->client, END));
	ASSERT_EQ(0, unbind(&self->client, END));
	EXPECT_EQ(VSCHED_READY_GONE, take(&self->server, END));
	EXPECT_EQ(-EPIPE, ring(&self->server, END));
}

TEST_F(link, a_loan_is_posted_to_a_disarmed_listener)
{
	struct vsched_lane *lane = (void *)self->server.at.lanes;

	source(&self->server, LISTENER)->interest = ARMED | 900;
	ASSERT_EQ(0, offer(&self->server));
	ASSERT_EQ(0, dial(&self->client, END));
	EXPECT_EQ(900, (int)(LOAD(lane->event_key) >> VSCHED_TIE_BITS));
	ASSERT_EQ(0, ring(&self->client, END | LOAN(7)));
	EXPECT_EQ(7, (int)(LOAD(lane->event_key) >> VSCHED_TIE_BITS));
}

TEST_F(link, a_post_rides_on_the_hand_off)
{
	struct member *m = &self->client;
	pid_t child = fork();

	if (!child) {
		struct member server = join(_metadata->name);

		enrol(&server);
		source(&server, LISTENER)->interest = 900;
		MUST(offer(&server) == 0);
		MUST(VDSO(&server, hand_off)(server.local, server.self, 0) == 0);
		MUST(LOAD(server.self->key) >> VSCHED_TIE_BITS == 7);
		_exit(0);
	}
	enrol(m);
	source(m, END)->ignored = VSCHED_READY_LINKED;
	source(m, END)->interest = ARMED | 7;
	ASSERT_EQ(0, dial(m, END));
	while (!take(m, END))
		usleep(1000);
	m->self->post = END | LOAN(7);
	ASSERT_EQ(0, VDSO(m, hand_off)(m->local, m->self, 20000));
	EXPECT_EQ(VSCHED_READY_GONE, take(m, END));
	EXPECT_TRUE(succeeds(child));
}

TEST_F(link, a_post_is_not_stranded)
{
	struct member *m = &self->client;
	struct vsched_task task = {};

	pair(&self->server, m);
	enrol(m);
	wake(m, &task);
	ASSERT_EQ(&task, next_task(m, NULL));

	/* The tick rings for a task that computes. The harness's timeout ends a failure. */
	__atomic_store_n(&m->self->post, END, __ATOMIC_RELEASE);
	while (!take(&self->server, END))
		;
	EXPECT_EQ(0, (int)LOAD(m->self->post));

	/* Without a key it has no tick, so only its blocking can ring. */
	ASSERT_EQ(NULL, VDSO(m, pick)(m->local, m->self, NULL));
	ASSERT_EQ(-ETIMEDOUT, VDSO(m, hand_off)(m->local, m->self, 10));
	m->self->post = END;
	usleep(10000);
	EXPECT_EQ(VSCHED_READY_BELL, take(&self->server, END));
}

TEST_F(link, bad_requests_are_refused)
{
	struct vsched_link nameless = { .size = sizeof(nameless), .source = END };
	struct vsched_link small = { .size = 8, .source = END, .name = "a" };
	struct member *m = &self->server;

	EXPECT_EQ(-EINVAL, call(m->fd, VSCHED_IOC_CONNECT, (unsigned long)&nameless));
	EXPECT_EQ(-EINVAL, call(m->fd, VSCHED_IOC_CONNECT, (unsigned long)&small));
	EXPECT_EQ(-EFAULT, call(m->fd, VSCHED_IOC_CONNECT, 0));
	EXPECT_EQ(-EINVAL, meet(m, VSCHED_IOC_LISTEN, LISTENER, TYPE, 0));
	EXPECT_EQ(-EMSGSIZE, meet(m, VSCHED_IOC_LISTEN, LISTENER, TYPE, VSCHED_MAX_LINK_BYTES + 1));
	EXPECT_EQ(-ENOENT, answer(m, END));
	ASSERT_EQ(0, offer(m));
	EXPECT_EQ(-EBUSY, dial(m, LISTENER));
	EXPECT_EQ(NULL, map(m, LISTENER));
	EXPECT_EQ(-EPIPE, ring(m, LISTENER));
	EXPECT_EQ(-EPIPE, ring(m, 0xffff));
}

TEST_HARNESS_MAIN
