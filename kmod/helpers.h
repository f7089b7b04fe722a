/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Inline functions and macros of the kernel that Rust cannot reach. bindgen
 * reads this file on its own, so it includes nothing.
 */
#ifndef _VSCHED_HELPERS_H
#define _VSCHED_HELPERS_H

struct delayed_work;
struct file;
struct irq_work;
struct lock_class_key;
struct mm_struct;
struct page;
struct pid;
struct raw_spinlock;
struct task_struct;
struct tracepoint;
struct wait_queue_entry;
struct work_struct;

void vsched_raw_lock_init(struct raw_spinlock *lock, const char *name, struct lock_class_key *key);
unsigned long vsched_raw_lock(struct raw_spinlock *lock);
_Bool vsched_raw_trylock(struct raw_spinlock *lock, unsigned long *flags);
void vsched_raw_unlock(struct raw_spinlock *lock, unsigned long flags);
void vsched_raw_assert_held(struct raw_spinlock *lock);
unsigned long vsched_irq_save(void);
void vsched_irq_restore(unsigned long flags);
void vsched_init_irq_work(struct irq_work *work, void (*func)(struct irq_work *));
void vsched_init_delayed_work(struct delayed_work *work, void (*func)(struct work_struct *));
void vsched_schedule_work(struct delayed_work *work, unsigned int delay_ms);

_Bool vsched_sleep_unless(const _Bool *flag, long *timeout);
long vsched_ms_to_timeout(unsigned int ms);
_Bool vsched_yields_freely(void);
_Bool vsched_need_resched(void);
_Bool vsched_may_run_on(struct task_struct *task, unsigned int cpu);
_Bool vsched_can_interrupt(struct task_struct *task);
void vsched_interrupt(struct task_struct *task);
_Bool vsched_has_program_ended(void);
_Bool vsched_may_inspect(struct pid *process, const struct mm_struct *mm);

unsigned long long vsched_ipc_namespace(void);
unsigned int vsched_kernel_uid(unsigned int uid);
unsigned int vsched_kernel_gid(unsigned int gid);
unsigned int vsched_user_gid(unsigned int kgid);

struct tracepoint *vsched_sched_entry(void);
struct tracepoint *vsched_sched_exit(void);

void vsched_unlink_wait(struct wait_queue_entry *entry);

int vsched_own_file(struct file *file);
struct file *vsched_shmem_file(const char *name, unsigned long size);
int vsched_shmem_write(struct file *file, unsigned long index, const void *data, unsigned long size);
struct page *vsched_get_page(void *address);

#endif /* _VSCHED_HELPERS_H */
