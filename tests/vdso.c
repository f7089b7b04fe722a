// SPDX-License-Identifier: MIT OR Apache-2.0
/* The injected image: where it is, what it is, that it runs, and that no peer can change it. */

#include <signal.h>
#include <sys/auxv.h>

#include "member.h"

/* The line of /proc/self/maps for the mapping that starts at @address. */
static const char *mapping_at(__u64 address)
{
	static char line[256];
	FILE *maps = fopen("/proc/self/maps", "r");
	bool found = false;

	while (!found && fgets(line, sizeof(line), maps))
		found = strtoull(line, NULL, 16) == address;
	fclose(maps);
	return found ? line : "";
}

static int open_map_file(__u64 start, __u64 end, int flags)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/map_files/%llx-%llx", start, end);
	return open(path, flags);
}

static bool write_as_debugger(__u64 address, const void *bytes, ssize_t size)
{
	int memory = open("/proc/self/mem", O_RDWR);
	bool written = pwrite(memory, bytes, size, address) == size;

	MUST(memory >= 0);
	close(memory);
	return written;
}

TEST(is_in_the_maps)
{
	struct member m = join("vdso");

	EXPECT_NE(NULL, strstr(mapping_at(m.at.image), "[vsched]"));
	EXPECT_NE(NULL, strstr(mapping_at(m.at.image), " r-xp "));
	EXPECT_NE(NULL, strstr(mapping_at(m.at.queues), " r--s "));
	EXPECT_NE(NULL, strstr(mapping_at(m.at.hints), " rw-s "));
	EXPECT_LE(m.at.image + m.at.image_size, m.at.queues);
	EXPECT_EQ(m.at.ledger, m.at.sources + VSCHED_MAX_SOURCES * sizeof(struct vsched_source));
	EXPECT_LE(m.at.ledger + sizeof(struct vsched_ledger), m.at.image + m.at.size_mapped);
}

TEST(is_a_shared_object_without_relocations)
{
	struct member m = join("vdso");
	const Elf64_Ehdr *elf = (void *)m.at.image, *linux_vdso = (void *)getauxval(AT_SYSINFO_EHDR);
	const Elf64_Phdr *segments = (void *)(m.at.image + elf->e_phoff);
	int loads = 0;

	ASSERT_EQ(0, memcmp(elf->e_ident, linux_vdso->e_ident, EI_OSABI));
	EXPECT_EQ(ET_DYN, elf->e_type);
	EXPECT_EQ(linux_vdso->e_machine, elf->e_machine);
	for (int i = 0; i < elf->e_phnum; i++) {
		if (segments[i].p_type != PT_LOAD)
			continue;
		loads++;
		EXPECT_EQ(0U, segments[i].p_flags & PF_W);
		EXPECT_EQ(segments[i].p_offset, segments[i].p_vaddr);
		EXPECT_LE(segments[i].p_offset + segments[i].p_memsz, m.at.image_size);
	}
	EXPECT_EQ(1, loads);
	EXPECT_EQ(NULL, dynamic_entry(&m, DT_RELA));
	EXPECT_EQ(NULL, dynamic_entry(&m, DT_JMPREL));
	EXPECT_EQ(NULL, dynamic_entry(&m, DT_NEEDED));
}

TEST(exports_every_call_with_its_version)
{
	struct member m = join("vdso");
	void *calls[] = {
		VDSO(&m, init), VDSO(&m, wake), VDSO(&m, pick), VDSO(&m, pick_above),
		VDSO(&m, charge), VDSO(&m, hand_off), VDSO(&m, kick), VDSO(&m, reprioritize),
		VDSO(&m, place), VDSO(&m, steal),
	};

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		EXPECT_LT((__u64)calls[i] - m.at.image, m.at.image_size);
	EXPECT_EQ(NULL, find_symbol(&m, "__vsched_pick", "VSCHED_0"));
}

TEST(picks_in_order_without_a_hand_off)
{
	struct job jobs[] = {
		JOB('z', 4095, 1), JOB('c', 64, 2), JOB('a', 0, 1), JOB('d', 64, 3), JOB('b', 63, 1), {}
	};
	struct member m = join("vdso");
	struct log log = {};

	enrol(&m);
	run_jobs(&m, wake_jobs(&m, jobs), &log);
	EXPECT_STREQ("abcdcddz", log.text);
	/* The one that fetched the baton. */
	EXPECT_EQ(1ULL, LOAD(m.queue->hand_offs));
	EXPECT_EQ(m.self->id, LOAD(m.lane->holder));
	EXPECT_EQ(NULL, VDSO(&m, pick)(m.local, m.self, NULL));
	EXPECT_EQ(-ETIMEDOUT, VDSO(&m, hand_off)(m.local, m.self, 1));
}

TEST(orders_the_tasks_of_two_processes)
{
	struct job ours[] = { JOB('e', 900, 1), JOB('b', 20, 2), JOB('c', 30, 3), {} };
	struct job theirs[] = { JOB('F', 4095, 2), JOB('D', 30, 2), JOB('A', 10, 1), {} };

	run_in_two_processes("vdso", ours, theirs, "AbbcDcDceFF");
}

TEST(equals_in_two_processes_alternate)
{
	take_turns("vdso");
}

TEST_SIGNAL(is_the_code_that_runs, SIGSEGV)
{
	struct member m = join("vdso");
	struct vsched_task task = {};

	enrol(&m);
	ASSERT_EQ(0, mprotect((void *)m.at.image, m.at.image_size, PROT_READ));
	wake(&m, &task);
}

/* Has a child zero its image. Members that joined before and after must not notice. */
static void check_that_peers_are_spared(void (*overwrite)(struct member *m, const void *zeros))
{
	struct member before = join("vdso"), after;
	void *original = malloc(before.at.image_size);
	pid_t child;

	memcpy(original, (void *)before.at.image, before.at.image_size);
	child = fork();
	if (!child) {
		struct member own = join("vdso");

		overwrite(&own, calloc(1, own.at.image_size));
		_exit(0);
	}
	MUST(succeeds(child));
	after = join("vdso");
	MUST(!memcmp(original, (void *)before.at.image, before.at.image_size));
	MUST(!memcmp(original, (void *)after.at.image, after.at.image_size));
	take_turns("vdso");
}

static void through_mprotect(struct member *m, const void *zeros)
{
	MUST(mprotect((void *)m->at.image, m->at.image_size, PROT_READ | PROT_WRITE) == 0);
	memcpy((void *)m->at.image, zeros, m->at.image_size);
}

static void through_proc_mem(struct member *m, const void *zeros)
{
	/* Some kernels forbid it, which spares the peers too. */
	if (write_as_debugger(m->at.image, zeros, m->at.image_size))
		MUST(*(char *)m->at.image == 0);
}

static void through_map_files(struct member *m, const void *zeros)
{
	int file = open_map_file(m->at.image, m->at.queues, O_RDWR);

	MUST(file >= 0 || errno != ENOENT);
	if (file >= 0 && write(file, zeros, m->at.image_size) > 0)
		MUST(*(char *)m->at.image == 0);
}

TEST(mprotect_spares_peers)
{
	check_that_peers_are_spared(through_mprotect);
}

TEST(proc_mem_spares_peers)
{
	check_that_peers_are_spared(through_proc_mem);
}

TEST(map_files_spares_peers)
{
	check_that_peers_are_spared(through_map_files);
}

TEST(the_queues_cannot_be_made_writable)
{
	struct member m = join("vdso");
	size_t size = m.at.hints - m.at.queues;
	int reopened = open_map_file(m.at.queues, m.at.hints, O_RDWR);
	__u64 key = 0;

	EXPECT_EQ(-1, mprotect((void *)m.at.queues, size, PROT_READ | PROT_WRITE));
	EXPECT_EQ(EACCES, errno);
	EXPECT_FALSE(write_as_debugger(m.at.queues, &key, sizeof(key)));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, size, PROT_WRITE, MAP_SHARED, m.fd, 0));
	EXPECT_EQ(EPERM, errno);
	EXPECT_EQ(MAP_FAILED, mmap(NULL, size, PROT_WRITE, MAP_SHARED, reopened, 0));
	EXPECT_EQ(NO_KEY, ((struct vsched_queue *)m.at.queues)->rival);
}

TEST_SIGNAL(a_store_to_the_queues_faults, SIGSEGV)
{
	*(volatile __u64 *)join("vdso").at.queues = 0;
}

TEST(the_shared_pages_cannot_be_made_executable)
{
	struct member m = join("vdso");
	size_t size = m.at.image + m.at.size_mapped - m.at.hints;

	EXPECT_EQ(-1, mprotect((void *)m.at.hints, size, PROT_READ | PROT_EXEC));
	EXPECT_EQ(EACCES, errno);
}

TEST_HARNESS_MAIN
