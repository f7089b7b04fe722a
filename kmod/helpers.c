// SPDX-License-Identifier: GPL-2.0

#include <linux/cred.h>
#include <linux/highmem.h>
#include <linux/ipc_namespace.h>
#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/sched/exec_state.h>
#include <linux/sched/rt.h>
#include <linux/sched/signal.h>
#include <linux/sched/stat.h>
#include <linux/shmem_fs.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <trace/events/sched.h>

#include "arch.h"
#include "helpers.h"

/* What Kconfig requires, for an external build, which does not read it. */
#if !defined(CONFIG_SMP) || !defined(CONFIG_TRACEPOINTS) || !defined(CONFIG_HIGH_RES_TIMERS)
#error "vsched needs CONFIG_SMP, CONFIG_TRACEPOINTS and CONFIG_HIGH_RES_TIMERS: enable them"
#endif
#ifdef CONFIG_PREEMPT_RT
#error "vsched does not support CONFIG_PREEMPT_RT: use a kernel without it"
#endif

void vsched_raw_lock_init(struct raw_spinlock *lock, const char *name, struct lock_class_key *key)
{
	raw_spin_lock_init(lock);
	lockdep_set_class_and_name(lock, key, name);
}

unsigned long vsched_raw_lock(struct raw_spinlock *lock)
{
	unsigned long flags;

	raw_spin_lock_irqsave(lock, flags);
	return flags;
}

bool vsched_raw_trylock(struct raw_spinlock *lock, unsigned long *flags)
{
	return raw_spin_trylock_irqsave(lock, *flags);
}

void vsched_raw_unlock(struct raw_spinlock *lock, unsigned long flags)
{
	raw_spin_unlock_irqrestore(lock, flags);
}

void vsched_raw_assert_held(struct raw_spinlock *lock)
{
	lockdep_assert_held(lock);
}

unsigned long vsched_irq_save(void)
{
	unsigned long flags;

	local_irq_save(flags);
	return flags;
}

void vsched_irq_restore(unsigned long flags)
{
	local_irq_restore(flags);
}

void vsched_init_irq_work(struct irq_work *work, void (*func)(struct irq_work *))
{
	init_irq_work(work, func);
}

void vsched_init_delayed_work(struct delayed_work *work, void (*func)(struct work_struct *))
{
	INIT_DELAYED_WORK(work, func);
}

void vsched_schedule_work(struct delayed_work *work, unsigned int delay_ms)
{
	queue_delayed_work(system_dfl_wq, work, msecs_to_jiffies(delay_ms));
}

/* One turn of a wait loop. Returns false if a signal or the timeout ends the loop. */
bool vsched_sleep_unless(const bool *flag, long *timeout)
{
	set_current_state(TASK_INTERRUPTIBLE);
	if (READ_ONCE(*flag))
		__set_current_state(TASK_RUNNING);
	else if (*timeout == MAX_SCHEDULE_TIMEOUT)
		schedule();
	else
		*timeout = schedule_timeout(*timeout);
	return *timeout && !signal_pending(current);
}

long vsched_ms_to_timeout(unsigned int ms)
{
	return msecs_to_jiffies(ms);
}

bool vsched_yields_freely(void)
{
	return rt_task(current) || single_task_running();
}

bool vsched_need_resched(void)
{
	return need_resched();
}

bool vsched_may_run_on(struct task_struct *task, unsigned int cpu)
{
	return cpumask_test_cpu(cpu, &task->cpus_mask);
}

/* Interrupts are off, so a task of this CPU stays as it is found. */
bool vsched_can_interrupt(struct task_struct *task)
{
	if (task->flags & PF_KTHREAD || task_cpu(task) != smp_processor_id() ||
	    sigismember(&task->blocked, SIGURG))
		return false;
	return !entered_by_syscall(task);
}

/* siglock may be taken in a hard interrupt except on PREEMPT_RT, which is refused above. */
void vsched_interrupt(struct task_struct *task)
{
	static DEFINE_WAIT_OVERRIDE_MAP(not_rt, LD_WAIT_CONFIG);

	lock_map_acquire_try(&not_rt);
	send_sig_info(SIGURG, SEND_SIG_PRIV, task);
	lock_map_release(&not_rt);
}

/* The caller has left its address space, so if it has one, it has been through execve(). */
bool vsched_has_program_ended(void)
{
	struct signal_struct *signal = current->signal;

	return current->mm || READ_ONCE(signal->flags) & SIGNAL_GROUP_EXIT ||
	       READ_ONCE(signal->group_exec_task);
}

static bool has_no_more_than_caller(const struct cred *its)
{
	const struct cred *ours = current_cred();

	return uid_eq(ours->euid, its->uid) && uid_eq(ours->euid, its->euid) &&
	       uid_eq(ours->euid, its->suid) && gid_eq(ours->egid, its->gid) &&
	       gid_eq(ours->egid, its->egid) && gid_eq(ours->egid, its->sgid) &&
	       ours->user_ns == its->user_ns && cap_issubset(its->cap_permitted, ours->cap_permitted);
}

/* The rules of ptrace_may_access(), which is not exported, less those of security modules. */
bool vsched_may_inspect(struct pid *process, const struct mm_struct *mm)
{
	const struct task_exec_state *state;
	const struct cred *cred;
	struct task_struct *task;

	guard(rcu)();
	task = pid_task(process, PIDTYPE_TGID);
	if (!task)
		return false;
	guard(spinlock)(&task->alloc_lock);
	/* A leader that has exited before its threads has none. */
	if (task->mm && task->mm != mm)
		return false;
	if (same_thread_group(task, current))
		return true;
	cred = __task_cred(task);
	if (!has_no_more_than_caller(cred) && !ns_capable_noaudit(cred->user_ns, CAP_SYS_PTRACE))
		return false;
	/* Pairs with commit_creds(), which clears dumpable before it drops privileges. */
	smp_rmb();
	state = rcu_dereference(task->exec_state);
	return READ_ONCE(state->dumpable) == TASK_DUMPABLE_OWNER ||
	       ns_capable_noaudit(state->user_ns, CAP_SYS_PTRACE);
}

unsigned long long vsched_ipc_namespace(void)
{
#ifdef CONFIG_IPC_NS
	return current->nsproxy->ipc_ns->ns.ns_id;
#else
	return 0;
#endif
}

unsigned int vsched_kernel_uid(unsigned int uid)
{
	return __kuid_val(make_kuid(current_user_ns(), uid));
}

unsigned int vsched_kernel_gid(unsigned int gid)
{
	return __kgid_val(make_kgid(current_user_ns(), gid));
}

unsigned int vsched_user_gid(unsigned int kgid)
{
	return from_kgid_munged(current_user_ns(), KGIDT_INIT(kgid));
}

struct tracepoint *vsched_sched_entry(void)
{
	return &__tracepoint_sched_entry_tp;
}

struct tracepoint *vsched_sched_exit(void)
{
	return &__tracepoint_sched_exit_tp;
}

void vsched_unlink_wait(struct wait_queue_entry *entry)
{
	list_del_init(&entry->entry);
}

/* The caller is the device's open(), and so holds misc_mtx. */
int vsched_own_file(struct file *file)
{
	static struct file_operations owned;

	if (file->f_op->owner == THIS_MODULE)
		return 0;
	if (!owned.owner) {
		owned = *file->f_op;
		owned.owner = THIS_MODULE;
	}
	if (!try_module_get(THIS_MODULE))
		return -ENODEV;
	file->f_op = &owned;
	return 0;
}

struct file *vsched_shmem_file(const char *name, unsigned long size)
{
	return shmem_kernel_file_setup(name, size, mk_vma_flags(VMA_NORESERVE_BIT));
}

/* Fills the start of one page. Unlike kernel_write(), it is not subject to RLIMIT_FSIZE. */
int vsched_shmem_write(struct file *file, unsigned long index, const void *data, unsigned long size)
{
	struct page *page = shmem_read_mapping_page(file->f_mapping, index);

	if (IS_ERR(page))
		return PTR_ERR(page);
	memcpy_to_page(page, 0, data, size);
	set_page_dirty_lock(page);
	put_page(page);
	return 0;
}

struct page *vsched_get_page(void *address)
{
	struct page *page = virt_to_page(address);

	get_page(page);
	return page;
}
