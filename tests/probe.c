// SPDX-License-Identifier: MIT OR Apache-2.0
/* Starting and stopping the latency probe. */

#include <dirent.h>

#include "source.h"
#include "system.h"

#define CPU1_ONLINE	"/sys/devices/system/cpu/cpu1/online"

static struct vsched_figures wait_for_samples(struct member *m, __u64 count)
{
	struct vsched_figures figures = { .size = sizeof(figures), .source = PROBE };

	do {
		usleep(1000);
		MUST(call(m->fd, VSCHED_IOC_FIGURES, (unsigned long)&figures) == 0);
	} while (figures.samples < count);
	return figures;
}

static int kernel_carriers(void)
{
	DIR *proc = opendir("/proc");
	struct dirent *entry;
	int count = 0;

	while ((entry = readdir(proc))) {
		char path[300], name[8] = {};
		int fd;

		snprintf(path, sizeof(path), "/proc/%s/comm", entry->d_name);
		fd = open(path, O_RDONLY);
		count += read(fd, name, 7) == 7 && !strcmp(name, "vsched/");
		close(fd);
	}
	closedir(proc);
	return count;
}

TEST(it_samples_until_it_is_unbound)
{
	struct member m = join("probe");
	struct vsched_figures figures;

	ASSERT_EQ(0, start_probe(&m, 0, 5, 1000));
	EXPECT_EQ(1, kernel_carriers());
	figures = wait_for_samples(&m, 20);
	EXPECT_LE(figures.min * figures.samples, figures.total);
	EXPECT_GE(figures.max * figures.samples, figures.total);
	EXPECT_EQ(VSCHED_READY_BELL, take(&m, PROBE));
	ASSERT_EQ(0, unbind(&m, PROBE));
	EXPECT_TRUE(EVENTUALLY(!kernel_carriers()));
}

TEST(it_ends_with_its_member)
{
	for (int i = 0; i < 20; i++) {
		pid_t child = fork();

		if (!child) {
			struct member m = join("probe");

			MUST(start_probe(&m, 0, 5, VSCHED_PROBE_MIN_PERIOD_US) == 0);
			usleep(i * 100);
			_exit(0);
		}
		ASSERT_TRUE(succeeds(child));
	}
	EXPECT_TRUE(EVENTUALLY(!kernel_carriers()));
	EXPECT_FALSE(has_members("probe"));
}

TEST(it_outlives_its_cpu)
{
	struct member m = join("probe");
	bool can_unplug = m.at.cpus > 1;

	ASSERT_EQ(0, start_probe(&m, can_unplug, 5, 1000));
	wait_for_samples(&m, 3);
	if (can_unplug)
		write_file(CPU1_ONLINE, "0");
	wait_for_samples(&m, wait_for_samples(&m, 0).samples + 5);
	if (can_unplug)
		write_file(CPU1_ONLINE, "1");
}

TEST(bad_requests_are_refused)
{
	struct member m = join("probe");

	EXPECT_EQ(-EINVAL, start_probe(&m, m.at.cpus, 5, 1000));
	EXPECT_EQ(-EINVAL, start_probe(&m, 0, VSCHED_PRIORITIES, 1000));
	EXPECT_EQ(-EINVAL, start_probe(&m, 0, 5, VSCHED_PROBE_MIN_PERIOD_US - 1));
	ASSERT_EQ(0, setuid(1000));
	EXPECT_EQ(-EACCES, start_probe(&m, 0, 5, 1000));
	EXPECT_EQ(0, kernel_carriers());
}

TEST_HARNESS_MAIN
