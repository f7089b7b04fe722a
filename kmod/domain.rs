// SPDX-License-Identifier: GPL-2.0

//! Processes that share run queues, and who may join them.

use super::link::Directory;
use super::pages::SharedArray;
use super::run_queue::RunQueue;
use super::sys::{self, ACCOUNTED, errno};
use core::mem::transmute;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use kernel::sync::{Arc, Mutex, global_lock};
use kernel::{bindings, new_mutex, prelude::*, task::Kuid};
use vsched_uapi::*;
use vsched_vdso::arbiter::{Arbiter, Settings};

global_lock! {
    /// Every domain that has a member.
    // SAFETY: The module's `init` initialises it before anything can use it.
    pub(crate) unsafe(uninit) static REGISTRY: Mutex<KVec<Arc<Domain>>> = KVec::new();
}

/// The name of a domain, or of a listener in one. It is kept as words, which compare faster.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Name([u64; 8]);

type Padded = [u8; VSCHED_NAME_SIZE as usize];

impl Name {
    /// Refuses one that is empty, or is not padded with NULs.
    pub(crate) fn new(bytes: Padded) -> Result<Self> {
        let length = bytes.iter().position(|&byte| byte == 0).ok_or(EINVAL)?;
        if length == 0 || bytes.iter().skip(length).any(|&byte| byte != 0) {
            return Err(EINVAL);
        }
        // SAFETY: The arrays have one size, and any bits are valid in either.
        Ok(Self(unsafe { transmute::<Padded, [u64; 8]>(bytes) }))
    }

    fn padded(self) -> Padded {
        // SAFETY: As above.
        unsafe { transmute(self.0) }
    }
}

/// What tells domains apart. Each user has names of their own, so nobody can squat on one.
#[derive(Clone, Copy, Eq, PartialEq)]
struct Identity {
    ipc_namespace: u64,
    owner: Kuid,
    name: Name,
}

pub(crate) struct Domain {
    identity: Identity,
    settings: Settings,
    /// The `kgid_t` whose users may join.
    group: Option<bindings::gid_t>,
    /// Changes only under the registry's lock.
    members: AtomicU32,
    pub(crate) directory: Pin<KBox<Mutex<Directory>>>,
    run_queues: KVec<Pin<KBox<RunQueue>>>,
    // The run queues point into these.
    pub(crate) queues: SharedArray<vsched_queue>,
    pub(crate) hints: SharedArray<vsched_hints>,
}

impl Identity {
    fn new(request: &vsched_attach) -> Result<Self> {
        let owner = match request.owner {
            VSCHED_ANY => Kuid::current_euid(),
            uid => sys::kernel_uid(uid),
        };
        Ok(Self {
            ipc_namespace: sys::ipc_namespace(),
            owner,
            name: Name::new(request.name)?,
        })
    }
}

impl Domain {
    /// Counts the caller in, creating the domain if it is the caller's own. Writes the domain's
    /// settings to `request`. A [`Self::leave`] must follow.
    pub(crate) fn join(request: &mut vsched_attach) -> Result<Arc<Self>> {
        let identity = Identity::new(request)?;
        let settings = Settings::from_request(&request.settings).ok_or(EINVAL)?;
        let group = match request.settings.group {
            VSCHED_ANY => None,
            gid => Some(sys::kernel_gid(gid).ok_or(EINVAL)?),
        };
        let is_owner = identity.owner == Kuid::current_euid();

        let mut fresh: Option<Arc<Self>> = None;
        // `_registry` stays locked until the caller is counted in.
        let (domain, _registry) = loop {
            let mut registry = REGISTRY.lock();
            let domain = match registry.iter().find(|domain| domain.identity == identity) {
                Some(domain) if is_owner || domain.group.is_some_and(sys::is_in_group) => {
                    domain.clone()
                }
                None if is_owner => {
                    let owned = registry
                        .iter()
                        .filter(|other| other.identity.owner == identity.owner);
                    if owned.count() >= VSCHED_MAX_DOMAINS as usize {
                        return Err(errno::EDQUOT());
                    }
                    let Some(domain) = fresh.take() else {
                        // A charge over `memory.high` sleeps, and all users need this lock.
                        drop(registry);
                        fresh = Some(Self::new(identity, settings, group)?);
                        continue;
                    };
                    registry.push(domain.clone(), GFP_KERNEL)?;
                    domain
                }
                // A stranger cannot tell a closed domain from none.
                _ => return Err(ENOENT),
            };
            break (domain, registry);
        };

        let wanted = core::mem::replace(&mut request.settings, domain.raw_settings());
        let fields = |it: &vsched_settings| [it.policy, it.slice_ms, it.grace_us, it.share_percent];
        let mut pairs = fields(&wanted).into_iter().zip(fields(&request.settings));
        if pairs.any(|(wanted, actual)| wanted != VSCHED_ANY && wanted != actual)
            || group.is_some() && group != domain.group
        {
            return Err(EEXIST);
        }
        domain.count_in().map(|()| domain)
    }

    /// Counts the kernel in, unless the domain has ended. A [`Self::leave`] must follow.
    pub(crate) fn admit_kernel(&self) -> Result {
        let _registry = REGISTRY.lock();
        if self.members.load(Relaxed) == 0 {
            return Err(errno::ENOTCONN());
        }
        self.count_in()
    }

    fn count_in(&self) -> Result {
        if self.members.load(Relaxed) >= VSCHED_MAX_MEMBERS {
            return Err(errno::EUSERS());
        }
        self.members.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Counts a member out. The domain ends with its last.
    pub(crate) fn leave(&self) {
        let mut registry = REGISTRY.lock();
        if self.members.fetch_sub(1, Relaxed) == 1 {
            sys::prune(&mut registry, |other| !core::ptr::eq(&**other, self));
            drop(registry);
            self.run_queues.iter().for_each(|queue| queue.shut());
        }
    }

    fn new(
        identity: Identity,
        settings: Settings,
        group: Option<bindings::gid_t>,
    ) -> Result<Arc<Self>> {
        let cpus = kernel::cpu::nr_cpu_ids().min(VSCHED_MAX_CPUS);
        let (queues, hints) = (SharedArray::new(cpus)?, SharedArray::new(cpus)?);
        let mut run_queues = KVec::with_capacity(cpus as usize, ACCOUNTED)?;
        for cpu in 0..cpus {
            // SAFETY: The arrays are dropped with the run queues.
            let (queue, hints) = unsafe { (queues.lend(cpu)?, hints.lend(cpu)?) };
            let arbiter = Arbiter::new(cpu, settings, queue, hints);
            let run_queue = KBox::pin_init(RunQueue::new(cpu, arbiter), ACCOUNTED)?;
            run_queues.push_within_capacity(run_queue)?;
        }
        let members = AtomicU32::new(0);
        let domain = Self {
            identity,
            settings,
            group,
            members,
            directory: KBox::pin_init(new_mutex!(Directory::new()), ACCOUNTED)?,
            run_queues,
            queues,
            hints,
        };
        Ok(Arc::new(domain, ACCOUNTED)?)
    }

    fn raw_settings(&self) -> vsched_settings {
        self.settings
            .to_raw(self.group.map_or(VSCHED_ANY, sys::user_gid))
    }

    /// Fills in its part of `reply`.
    pub(crate) fn describe(&self, reply: &mut vsched_observe) {
        reply.cpus = self.cpus();
        reply.owner = self.identity.owner.into_uid_in_current_ns();
        reply.settings = self.raw_settings();
        reply.name = self.identity.name.padded();
    }

    pub(crate) fn is_in(&self, ipc_namespace: u64) -> bool {
        self.identity.ipc_namespace == ipc_namespace
    }

    pub(crate) fn members(&self) -> u32 {
        self.members.load(Relaxed)
    }

    pub(crate) fn cpus(&self) -> u32 {
        self.run_queues.len() as u32
    }

    #[inline]
    pub(crate) fn run_queue(&self, cpu: u32) -> Option<&RunQueue> {
        self.run_queues.get(cpu as usize).map(|queue| &**queue)
    }
}
