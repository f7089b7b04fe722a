/* SPDX-License-Identifier: GPL-2.0 */
/* All that the module knows about each architecture. */

#include <linux/sched/task_stack.h>

/* Whether @task last entered the kernel by a system call, which a signal would interrupt. */
static inline bool entered_by_syscall(struct task_struct *task)
{
#if defined(CONFIG_RISCV) && defined(CONFIG_64BIT)
	return task_pt_regs(task)->cause == EXC_SYSCALL;
#elif defined(CONFIG_X86_64)
	return task_pt_regs(task)->orig_ax != -1;
#else
#error "vsched supports only riscv64 and x86-64: docs/porting.md says how to add another"
#endif
}
