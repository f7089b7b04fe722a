/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A member written in C, with nothing but vsched.h and the image. */
#ifndef VSCHED_TESTS_MEMBER_H
#define VSCHED_TESTS_MEMBER_H

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#include "kselftest_harness.h"
#include "vsched.h"

#define PAGE	4096
#define NO_KEY	(~0ULL)
#define LOAD(word)	__atomic_load_n(&(word), __ATOMIC_ACQUIRE)

/* For helpers, threads and children, where the harness's assertions do not reach. */
#define MUST(condition) do {							\
	if (!(condition)) {							\
		fprintf(stderr, "# %s:%d: failed: %s (errno %d)\n",		\
			__FILE__, __LINE__, #condition, errno);			\
		_exit(KSFT_FAIL);						\
	}									\
} while (0)

struct member {
	int fd;
	struct vsched_attach at;
	struct vsched_queue *queue;
	struct vsched_lane *lane;
	struct vsched_local *local;
	struct vsched_carrier *self;
};

/* The result of an ioctl, or its negative errno. */
static inline int call(int fd, unsigned int command, unsigned long argument)
{
	int result = ioctl(fd, command, argument);

	return result < 0 ? -errno : result;
}

static inline int open_device(void)
{
	int fd = open("/dev/vsched", O_RDWR);

	if (fd < 0 && errno == ENOENT) {
		ksft_print_msg("there is no /dev/vsched: load vsched.ko\n");
		exit(KSFT_SKIP);
	}
	MUST(fd >= 0);
	return fd;
}

/* No slice, share or grace time upsets the order of this domain. */
static inline struct vsched_attach request(const char *name)
{
	struct vsched_attach at = {
		.size = sizeof(at),
		.version = VSCHED_ABI_VERSION,
		.owner = VSCHED_ANY,
		.settings = {
			.policy = VSCHED_POLICY_FIFO,
			.slice_ms = VSCHED_ANY,
			.grace_us = VSCHED_MAX_GRACE_US,
			.group = VSCHED_ANY,
		},
	};

	snprintf((char *)at.name, sizeof(at.name), "%s", name);
	return at;
}

static inline int attach(int fd, struct vsched_attach *at)
{
	return call(fd, VSCHED_IOC_ATTACH, (unsigned long)at);
}

static inline struct member join(const char *name)
{
	struct member m = { .fd = open_device(), .at = request(name) };

	MUST(attach(m.fd, &m.at) == 0);
	return m;
}

static inline void leave(struct member *m)
{
	MUST(munmap((void *)m->at.image, m->at.size_mapped) == 0);
	close(m->fd);
	free(m->local);
}

/* A domain keeps its settings for as long as it has a member. */
static inline bool has_members(const char *name)
{
	struct member m = { .fd = open_device(), .at = request(name) };
	int result;

	m.at.settings.policy = VSCHED_POLICY_FAIR;
	result = attach(m.fd, &m.at);
	MUST(result == 0 || result == -EEXIST);
	if (result)
		close(m.fd);
	else
		leave(&m);
	return result;
}

static inline void *dynamic_entry(const struct member *m, Elf64_Sxword tag)
{
	const Elf64_Ehdr *elf = (void *)m->at.image;
	const Elf64_Phdr *segments = (void *)(m->at.image + elf->e_phoff);

	for (int i = 0; i < elf->e_phnum; i++) {
		const Elf64_Dyn *entry = (void *)(m->at.image + segments[i].p_offset);

		for (; segments[i].p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; entry++)
			if (entry->d_tag == tag)
				return (void *)(m->at.image + entry->d_un.d_ptr);
	}
	return NULL;
}

/* The function with this name and version, or NULL. */
static inline void *find_symbol(const struct member *m, const char *name, const char *version)
{
	const Elf64_Word *hash = dynamic_entry(m, DT_HASH);
	const Elf64_Sym *symbols = dynamic_entry(m, DT_SYMTAB);
	const Elf64_Versym *versions = dynamic_entry(m, DT_VERSYM);
	const Elf64_Verdef *def = dynamic_entry(m, DT_VERDEF);
	const char *strings = dynamic_entry(m, DT_STRTAB);

	MUST(hash && symbols && versions && def && strings);
	while (strcmp(strings + ((Elf64_Verdaux *)((char *)def + def->vd_aux))->vda_name, version)) {
		if (!def->vd_next)
			return NULL;
		def = (void *)((char *)def + def->vd_next);
	}
	for (Elf64_Word i = 0; i < hash[1]; i++)
		if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC && versions[i] == def->vd_ndx &&
		    !strcmp(strings + symbols[i].st_name, name))
			return (void *)(m->at.image + symbols[i].st_value);
	return NULL;
}

#define VDSO(m, name) \
	((typeof(__vsched_##name) *)find_symbol(m, "__vsched_" #name, VSCHED_VDSO_VERSION))

static inline void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(sched_setaffinity(0, sizeof(set), &set) == 0);
}

/* Makes the caller a carrier on @cpu that takes any task, and stays in its section. */
static inline void enrol_on(struct member *m, int cpu)
{
	int id;

	pin(cpu);
	id = call(m->fd, VSCHED_IOC_ENROL, cpu);
	MUST(id > 0);
	m->queue = (struct vsched_queue *)m->at.queues + cpu;
	m->lane = (struct vsched_lane *)m->at.lanes + cpu;
	m->self = (struct vsched_carrier *)m->at.carriers + id;
	m->self->accepts = VSCHED_ACCEPTS_ANY;
	m->local = calloc(1, sizeof(*m->local));
	VDSO(m, init)(m->local, &m->at, m->fd, cpu);
}

static inline void enrol(struct member *m)
{
	enrol_on(m, 0);
}

static inline void wake(struct member *m, struct vsched_task *task)
{
	VDSO(m, wake)(m->local, m->self, task, NO_KEY);
}

/* Queues @yielded, and hands off until there is a task to run. */
static inline struct vsched_task *next_task(struct member *m, struct vsched_task *yielded)
{
	struct vsched_task *task;

	for (; !(task = VDSO(m, pick)(m->local, m->self, yielded)); yielded = NULL)
		MUST(VDSO(m, hand_off)(m->local, m->self, 0) == 0);
	return task;
}

/* A thread's body. Returns the result of its one hand-off. */
static inline void *wait_for_work(void *member)
{
	struct member *m = member;

	enrol(m);
	return (void *)(long)VDSO(m, hand_off)(m->local, m->self, 0);
}

/* A fork whose child dies with the caller. */
static inline pid_t fork_bound(void)
{
	pid_t parent = getpid(), child = fork();

	MUST(child >= 0);
	if (!child)
		MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
	return child;
}

/* Kills @child. False if it had ended in another way. */
static inline bool is_killed(pid_t child)
{
	int status;

	kill(child, SIGKILL);
	return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

static inline bool succeeds(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) == child && WIFEXITED(status) && !WEXITSTATUS(status);
}

static inline void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

/* A task that logs its letter and yields, @turns times. A list of them ends with zeros. */
struct job {
	struct vsched_task task;
	char letter;
	int turns;
};

#define JOB(name, level, count) { .task.priority = level, .letter = name, .turns = count }

static inline int wake_jobs(struct member *m, struct job *jobs)
{
	int count = 0;

	while (jobs[count].turns)
		wake(m, &jobs[count++].task);
	return count;
}

struct log {
	size_t length;
	/* Its length when a turn first came a whole grace time after the last, or 0. */
	size_t stall;
	__u64 last_turn;
	char text[4096];
};

static inline __u64 nanoseconds(clockid_t clock)
{
	struct timespec now;

	MUST(clock_gettime(clock, &now) == 0);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static inline void log_turn(struct log *log, char letter)
{
	__u64 now = nanoseconds(CLOCK_MONOTONIC);

	if (!log->stall && now - log->last_turn >= VSCHED_MAX_GRACE_US * 1000ULL)
		log->stall = log->length;
	log->last_turn = now;
	log->text[log->length++] = letter;
}

static inline void run_jobs(struct member *m, int count, struct log *log)
{
	struct job *job = NULL;

	while (count) {
		job = (struct job *)next_task(m, (struct vsched_task *)job);
		log_turn(log, job->letter);
		if (!--job->turns) {
			job = NULL;
			count--;
		}
	}
}

/* Runs @ours here and @theirs, woken later, in a child. Fails unless the log is @expected. */
static inline void run_in_two_processes(const char *name, struct job *ours, struct job *theirs,
					const char *expected)
{
	struct log *log = shared_memory(sizeof(*log));
	struct member m = join(name);
	struct vsched_task gate = {};
	bool is_in_order;
	__u64 hand_offs;
	pid_t child;
	int count;

	/* The gate keeps the baton until both have queued everything. */
	enrol(&m);
	wake(&m, &gate);
	MUST(next_task(&m, NULL) == &gate);
	count = wake_jobs(&m, ours);
	hand_offs = LOAD(m.queue->hand_offs);
	child = fork();
	if (!child) {
		m = join(name);
		enrol(&m);
		run_jobs(&m, wake_jobs(&m, theirs), log);
		_exit(0);
	}
	while (LOAD(m.queue->hand_offs) == hand_offs)
		sched_yield();
	run_jobs(&m, count, log);
	leave(&m);
	MUST(succeeds(child));
	/* A holder that the host keeps off its CPU for the grace time rightly loses the baton. */
	is_in_order = !strncmp(log->text, expected, log->stall ?: log->length);
	if (!is_in_order)
		fprintf(stderr, "# ran %s\n# not %s\n", log->text, expected);
	MUST(is_in_order && log->length == strlen(expected));
	munmap(log, sizeof(*log));
}

/* Two equals, in two processes, must alternate. */
static inline void take_turns(const char *name)
{
	struct job ours[] = { JOB('a', 7, 500), {} }, theirs[] = { JOB('B', 7, 500), {} };
	char expected[1001] = {};

	for (int i = 0; i < 1000; i++)
		expected[i] = "aB"[i % 2];
	run_in_two_processes(name, ours, theirs, expected);
}

#endif /* VSCHED_TESTS_MEMBER_H */
