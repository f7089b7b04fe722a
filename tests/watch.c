// SPDX-License-Identifier: MIT OR Apache-2.0
/* Files that fire sources. */

#include "source.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

/* Whether the last writer of the pipe goes away, now or soon. */
static bool hangs_up(int reader)
{
	struct pollfd poller = { .fd = reader };

	return poll(&poller, 1, 20000) == 1 && poller.revents & POLLHUP;
}

FIXTURE(watch) {
	struct member m;
	int pipe[2];
};

FIXTURE_SETUP(watch)
{
	self->m = join(_metadata->name);
	ASSERT_EQ(0, pipe(self->pipe));
}

FIXTURE_TEARDOWN(watch)
{
}

TEST_F(watch, fires_once_for_what_is_ready_then_on_each_edge)
{
	struct member *m = &self->m;

	ASSERT_EQ(0, watch(m, 1, self->pipe[0]));
	ASSERT_EQ(0, watch(m, 2, self->pipe[1]));
	EXPECT_EQ(0, take(m, 1));
	EXPECT_EQ(POLLOUT, take(m, 2) & (POLLIN | POLLOUT));
	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(1, write(self->pipe[1], "x", 1));
		EXPECT_EQ(POLLIN, take(m, 1) & (POLLIN | POLLOUT));
		EXPECT_EQ(0, take(m, 1));
	}
	ASSERT_EQ(0, unbind(m, 1));
	ASSERT_EQ(1, write(self->pipe[1], "x", 1));
	EXPECT_EQ(0, take(m, 1));
}

TEST_F(watch, a_wake_up_without_a_key_sets_every_bit)
{
	const int bits = POLLIN | POLLPRI | POLLOUT | POLLERR | POLLHUP;

	ASSERT_EQ(0, watch(&self->m, 1, self->pipe[0]));
	close(self->pipe[1]);
	EXPECT_EQ(bits, take(&self->m, 1) & bits);
}

TEST_F(watch, ignored_bits_leave_it_armed)
{
	struct vsched_source *s = source(&self->m, 1);
	int fd = eventfd(1, 0);
	eventfd_t value;

	ASSERT_EQ(0, watch(&self->m, 1, fd));
	take(&self->m, 1);
	s->ignored = POLLOUT;
	s->interest = ARMED;
	ASSERT_EQ(0, eventfd_read(fd, &value));
	EXPECT_EQ(POLLOUT, take(&self->m, 1));
	EXPECT_TRUE(!!(LOAD(s->interest) & ARMED));
	ASSERT_EQ(0, eventfd_write(fd, 1));
	EXPECT_FALSE(!!(LOAD(s->interest) & ARMED));
}

TEST_F(watch, an_interrupt_grants_the_baton_with_the_waiters_key)
{
	const struct itimerspec soon = { .it_value.tv_nsec = 20000000 };
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);
	struct member *m = &self->m;

	enrol(m);
	ASSERT_EQ(0, watch(m, 70, timer));
	source(m, 70)->interest = ARMED | 42;
	ASSERT_EQ(0, timerfd_settime(timer, 0, &soon, NULL));
	ASSERT_EQ(0, VDSO(m, hand_off)(m->local, m->self, 20000));
	EXPECT_EQ(42, (int)(LOAD(m->self->key) >> VSCHED_TIE_BITS));
	EXPECT_EQ(VSCHED_EVENT_SOURCE, (int)LOAD(m->lane->events));
	EXPECT_EQ(70, (int)LOAD(m->lane->event_source));
	EXPECT_EQ(1 << 6, (int)LOAD(m->lane->sources[1]));
	EXPECT_EQ(POLLIN, take(m, 70));
}

TEST_F(watch, both_queues_of_a_file_are_hooked)
{
	char path[32], block[PAGE] = {};
	int both;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", self->pipe[0]);
	both = open(path, O_RDWR | O_NONBLOCK);
	ASSERT_EQ(0, watch(&self->m, 1, both));
	take(&self->m, 1);
	while (write(both, block, sizeof(block)) > 0)
		;
	EXPECT_EQ(POLLIN, take(&self->m, 1) & (POLLIN | POLLOUT));
	ASSERT_EQ(PAGE, read(both, block, sizeof(block)));
	EXPECT_EQ(POLLOUT, take(&self->m, 1) & (POLLIN | POLLOUT));
}

static int watch_signals(void *m)
{
	sigset_t none;

	sigemptyset(&none);
	return watch(m, 1, signalfd(-1, &none, 0));
}

/* A signalfd's queue belongs to the signal handlers of whoever polled it. */
TEST_F(watch, a_queue_may_be_freed_before_its_file)
{
	static char stack[16 * PAGE] __attribute__((aligned(16)));

	ASSERT_TRUE(succeeds(clone(watch_signals, stack + sizeof(stack),
				   CLONE_VM | CLONE_VFORK | SIGCHLD, &self->m)));
	EXPECT_EQ(POLLHUP, take(&self->m, 1));
	EXPECT_EQ(0, unbind(&self->m, 1));
}

TEST_F(watch, epoll_can_be_watched_but_cannot_watch_back)
{
	struct epoll_event event = { .events = EPOLLIN };
	int epoll = epoll_create1(0);

	ASSERT_EQ(0, epoll_ctl(epoll, EPOLL_CTL_ADD, self->pipe[0], &event));
	ASSERT_EQ(0, watch(&self->m, 1, epoll));
	EXPECT_EQ(-1, epoll_ctl(epoll, EPOLL_CTL_ADD, self->m.fd, &event));
	ASSERT_EQ(1, write(self->pipe[1], "x", 1));
	EXPECT_TRUE(take(&self->m, 1) & POLLIN);
}

static void send_file(int socket, int fd)
{
	char control[CMSG_SPACE(sizeof(fd))] __attribute__((aligned(8))) = {};
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	MUST(sendmsg(socket, &message, 0) == 0);
}

TEST_F(watch, the_device_in_flight_on_a_watched_socket_leaks_nothing)
{
	pid_t child = fork();

	if (!child) {
		struct member m = join("in flight");
		int pair[2];

		MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
		MUST(watch(&m, 1, pair[0]) == 0);
		send_file(pair[1], m.fd);
		send_file(pair[1], self->pipe[1]);
		_exit(0);
	}
	close(self->pipe[1]);
	ASSERT_TRUE(succeeds(child));
	EXPECT_TRUE(hangs_up(self->pipe[0]));
}

TEST_F(watch, leaving_closes_the_files)
{
	ASSERT_EQ(0, watch(&self->m, 1, self->pipe[1]));
	close(self->pipe[1]);
	ASSERT_EQ(0, call(self->m.fd, VSCHED_IOC_DETACH, 0));
	EXPECT_TRUE(hangs_up(self->pipe[0]));
	EXPECT_EQ(-ENOTCONN, watch(&self->m, 1, self->pipe[0]));
	EXPECT_EQ(-ENOTCONN, unbind(&self->m, 1));
}

TEST_F(watch, bad_requests_are_refused)
{
	struct member *m = &self->m;

	EXPECT_EQ(-EINVAL, watch(m, 0, self->pipe[0]));
	EXPECT_EQ(-EINVAL, watch(m, VSCHED_MAX_SOURCES, self->pipe[0]));
	EXPECT_EQ(-EBADF, watch(m, 1, -1));
	EXPECT_EQ(-EPERM, watch(m, 1, m->fd));
	EXPECT_EQ(-EPERM, watch(m, 1, open("/proc/self/exe", O_RDONLY)));
	EXPECT_EQ(-ENOENT, unbind(m, 1));
	EXPECT_EQ(0, watch(m, 1, self->pipe[0]));
	EXPECT_EQ(-EBUSY, watch(m, 1, self->pipe[1]));
}

TEST_HARNESS_MAIN
