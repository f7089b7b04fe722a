/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* What the C tests need of the machine: its files, its users, and how long to run. */
#ifndef VSCHED_TESTS_SYSTEM_H
#define VSCHED_TESTS_SYSTEM_H

#include <grp.h>
#include <sys/syscall.h>

#include "member.h"

#define CGROUPS	"/sys/fs/cgroup"

/* For cases that the harness's 30 seconds would not do for on a debug kernel. */
#define LONG_TIMEOUT	7200

/* Whether @condition comes true within a minute, for what the kernel does lazily. */
#define EVENTUALLY(condition) ({				\
	int tries = 6000;					\
								\
	while (!(condition) && --tries)				\
		usleep(10000);					\
	tries > 0;						\
})

static inline unsigned long from_environment(const char *name, unsigned long otherwise)
{
	const char *text = getenv(name);
	char *end;

	if (!text)
		return otherwise;
	otherwise = strtoul(text, &end, 0);
	if (end == text || *end)
		ksft_exit_fail_msg("%s must be a number, not '%s'\n", name, text);
	return otherwise;
}

/* The count to run: @full under `make torture`. */
static inline unsigned long short_or_full(unsigned long brief, unsigned long full)
{
	return from_environment("VSCHED_TORTURE", 0) ? full : brief;
}

static inline void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	MUST(fd >= 0);
	MUST(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
	close(fd);
}

/* The number after @key, in a file of such pairs. */
static inline long read_field(const char *path, const char *key)
{
	FILE *file = fopen(path, "r");
	char word[64];
	long value;

	MUST(file);
	do {
		MUST(fscanf(file, "%63s %ld", word, &value) == 2);
	} while (strcmp(word, key));
	fclose(file);
	return value;
}

static inline const char *module_path(void)
{
	return getenv("VSCHED_MODULE") ?: "/vsched.ko";
}

static inline int load(int module)
{
	return syscall(SYS_finit_module, module, "", 0) ? -errno : 0;
}

static inline int unload(void)
{
	return syscall(SYS_delete_module, "vsched", O_NONBLOCK) ? -errno : 0;
}

/* @extra is a supplementary group, or 0. */
struct user {
	uid_t uid;
	gid_t gid, extra;
};

#define ROOT	((struct user){})

/* Changes the effective ids only, so that there is a way back. */
static inline void act_as(struct user user)
{
	MUST(seteuid(0) == 0);
	MUST(setgroups(!!user.extra, &user.extra) == 0);
	MUST(setegid(user.gid) == 0);
	MUST(seteuid(user.uid) == 0);
}

/* Root opens the device, which stands in for the udev rule, and @user attaches @m with @at. */
static inline int attach_as(struct user user, struct member *m, struct vsched_attach at)
{
	int result;

	*m = (struct member){ .fd = open_device(), .at = at };
	act_as(user);
	result = attach(m->fd, &m->at);
	act_as(ROOT);
	if (result)
		close(m->fd);
	return result;
}

#endif /* VSCHED_TESTS_SYSTEM_H */
