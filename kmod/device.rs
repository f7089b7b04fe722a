// SPDX-License-Identifier: GPL-2.0

//! `/dev/vsched`. `vsched.h` documents its ioctls.

use super::mapping;
use super::member::Member;
use super::observer::ROLL;
use super::probes::Probes;
use super::sys::{self, ACCOUNTED, Thread, errno};
use core::sync::atomic::{AtomicUsize, Ordering::*};
use kernel::miscdevice::{MiscDevice, MiscDeviceRegistration};
use kernel::mm::{Mm, virt::VmaNew};
use kernel::sync::{Arc, SetOnce, aref::ARef};
use kernel::transmute::{AsBytes, FromBytes};
use kernel::uaccess::{UserPtr, UserSlice};
use kernel::{fs::File, prelude::*};
use vsched_uapi::*;

/// [`Session::attacher`] before and after its one use. Neither is a thread's id.
const UNUSED: usize = 0;
const SPENT: usize = 1;

/// An open file.
pub(crate) struct Session {
    membership: SetOnce<Membership>,
    /// In place of a membership.
    observed: SetOnce<Arc<Member>>,
    /// The thread that is attaching, which alone may map the file.
    attacher: AtomicUsize,
    _probes: Probes,
}

/// It belongs to an address space, not to the file, which a child or a stranger may hold.
struct Membership {
    member: Arc<Member>,
    mm: ARef<Mm>,
}

/// A structure that an ioctl points to.
///
/// # Safety
///
/// It must consist of integers, with no padding between them, and start with its `size`.
unsafe trait Plain {}

// SAFETY: `vsched.h` declares them so.
unsafe impl Plain for vsched_attach {}
// SAFETY: As above.
unsafe impl Plain for vsched_link {}
// SAFETY: As above.
unsafe impl Plain for vsched_link_memory {}
// SAFETY: As above.
unsafe impl Plain for vsched_probe {}
// SAFETY: As above.
unsafe impl Plain for vsched_figures {}
// SAFETY: As above.
unsafe impl Plain for vsched_observe {}

#[repr(transparent)]
struct Argument<T: Plain>(T);

// SAFETY: It is `Plain`.
unsafe impl<T: Plain> FromBytes for Argument<T> {}
// SAFETY: It is `Plain`.
unsafe impl<T: Plain> AsBytes for Argument<T> {}

impl<T: Plain> Argument<T> {
    fn user(address: usize) -> UserSlice {
        UserSlice::new(UserPtr::from_addr(address), size_of::<T>())
    }

    fn read_unchecked(address: usize) -> Result<Self> {
        Self::user(address).reader().read()
    }

    fn read(address: usize) -> Result<Self> {
        let this = Self::read_unchecked(address)?;
        this.check_size().map(|()| this)
    }

    fn check_size(&self) -> Result {
        let size = (size_of::<T>() as u32).to_ne_bytes();
        self.as_bytes()
            .starts_with(&size)
            .then_some(())
            .ok_or(EINVAL)
    }

    fn write(&self, address: usize) -> Result {
        Self::user(address).writer().write(self)
    }
}

#[vtable]
impl MiscDevice for Session {
    type Ptr = KBox<Self>;

    fn open(file: &File, _: &MiscDeviceRegistration<Self>) -> Result<KBox<Self>> {
        // SAFETY: This is `open`.
        unsafe { sys::own_file(file) }?;
        let attacher = AtomicUsize::new(UNUSED);
        let session = Self {
            membership: SetOnce::new(),
            observed: SetOnce::new(),
            attacher,
            _probes: Probes::new()?,
        };
        Ok(KBox::new(session, ACCOUNTED)?)
    }

    fn release(session: KBox<Self>, _: &File) {
        let member = session
            .membership
            .as_ref()
            .map(|membership| membership.member.clone());
        // The probes must see its carriers exit until it has left.
        member.as_ref().inspect(|member| member.leave());
        drop(session);
        if let Some(member) = member {
            member.release();
        }
    }

    fn mmap(session: &Self, _: &File, area: &VmaNew) -> Result {
        if let Some(member) = session.observed.as_ref() {
            // SAFETY: The session holds the member until the file is released.
            return unsafe { mapping::show(member, area) };
        }
        if session.attacher.load(Relaxed) != Thread::current().id() {
            return Err(EPERM);
        }
        // SAFETY: The session holds the member until the file is released.
        unsafe { mapping::adopt(session.member(Thread::current())?, area) }
    }

    #[inline]
    fn ioctl(session: &Self, file: &File, command: u32, argument: usize) -> Result<isize> {
        if command != VSCHED_IOC_HAND_OFF {
            return session.command(file, command, argument);
        }
        let current = Thread::current();
        let id = (argument % (1 << VSCHED_HAND_OFF_TIMEOUT_SHIFT)) as u32;
        let timeout_ms = u32::try_from(argument >> VSCHED_HAND_OFF_TIMEOUT_SHIFT)?;
        let carrier = session.member(current)?.carrier(id).ok_or(EINVAL)?;
        match carrier.thread() {
            thread if thread == current.id() => carrier.hand_off(current, timeout_ms).map(|()| 0),
            0 => Err(errno::ENOTCONN()),
            _ => Err(EINVAL),
        }
    }
}

impl Session {
    #[inline]
    fn member(&self, current: Thread) -> Result<&Member> {
        let membership = self.membership.as_ref().ok_or_else(errno::ENOTCONN)?;
        if membership.mm.as_raw() == current.mm() {
            Ok(&membership.member)
        } else {
            Err(EPERM)
        }
    }

    #[inline(never)]
    fn command(&self, file: &File, command: u32, argument: usize) -> Result<isize> {
        let member = || self.member(Thread::current());
        match command {
            VSCHED_IOC_VERSION => return Ok(VSCHED_ABI_VERSION as isize),
            VSCHED_IOC_ATTACH => self.attach(file, argument)?,
            VSCHED_IOC_DETACH => member()?.detach()?,
            VSCHED_IOC_ENROL => return Ok(member()?.enrol(argument.try_into()?)? as isize),
            VSCHED_IOC_KICK => {
                let argument = u32::try_from(argument)?;
                let cpu = argument % (1 << VSCHED_KICK_CARRIER_SHIFT);
                member()?.kick(cpu, argument >> VSCHED_KICK_CARRIER_SHIFT)?;
            }
            VSCHED_IOC_WATCH => {
                let source = (argument >> VSCHED_WATCH_SOURCE_SHIFT) as u32;
                member()?.watch(source, argument as u32)?;
            }
            VSCHED_IOC_UNBIND => member()?.unbind(argument.try_into()?)?,
            VSCHED_IOC_LISTEN => member()?.listen(&Argument::read(argument)?.0)?,
            VSCHED_IOC_CONNECT => member()?.connect(&Argument::read(argument)?.0)?,
            VSCHED_IOC_ACCEPT => {
                let source = (argument >> VSCHED_ACCEPT_SOURCE_SHIFT) as u32;
                member()?.accept(argument as u32, source)?;
            }
            VSCHED_IOC_MAP => {
                let mut memory = Argument::read(argument)?;
                member()?.map_link(&mut memory.0)?;
                let undo = |_: &Error| mapping::unmap(memory.0.address, memory.0.bytes);
                memory.write(argument).inspect_err(undo)?;
            }
            VSCHED_IOC_RING => {
                let member = member()?;
                // One that has left has no other ends either.
                let blame = |error| member.bindings.lock().open().and(Err(error));
                member.ring(argument.try_into()?).or_else(blame)?;
            }
            VSCHED_IOC_PROBE => member()?.start_probe(&Argument::read(argument)?.0)?,
            VSCHED_IOC_FIGURES => {
                let mut figures = Argument::read(argument)?;
                member()?.read_probe(&mut figures.0)?;
                figures.write(argument)?;
            }
            VSCHED_IOC_OBSERVE => self.observe(argument)?,
            VSCHED_IOC_TRACE => {
                let member = self.observed.as_ref().ok_or_else(errno::ENOTCONN)?;
                return Ok(member.trace(argument as u64)? as isize);
            }
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }

    fn observe(&self, address: usize) -> Result {
        let mut request = Argument::read(address)?;
        let member = ROLL.lock().next(&mut request.0)?;
        self.attacher
            .compare_exchange(UNUSED, SPENT, Acquire, Relaxed)
            .map_err(|_| EBUSY)?;
        self.observed.populate(member);
        request.write(address)
    }

    fn attach(&self, file: &File, address: usize) -> Result {
        let mut attach = Argument::<vsched_attach>::read_unchecked(address)?;
        let request = &attach.0;
        if request.version != VSCHED_ABI_VERSION {
            return Err(errno::EPROTO());
        }
        attach.check_size()?;
        if request.flags != 0 {
            return Err(EINVAL);
        }
        let mm = ARef::from(&**current!().mm().ok_or(EINVAL)?);

        let me = Thread::current().id();
        self.attacher
            .compare_exchange(UNUSED, me, Acquire, Relaxed)
            .map_err(|_| EBUSY)?;
        let member = Member::join(&mut attach.0).inspect_err(|_| {
            self.attacher.store(UNUSED, Release);
            // The settings say why it was refused. The refusal matters more than their arrival.
            let _ = attach.write(address);
        })?;
        self.membership.populate(Membership {
            member: member.clone(),
            mm,
        });
        let mapped = mapping::map(&member, file, &mut attach.0);
        self.attacher.store(SPENT, Release);
        mapped
            .and_then(|()| {
                attach
                    .write(address)
                    .inspect_err(|_| mapping::unmap(attach.0.image, attach.0.size_mapped))
            })
            .inspect_err(|_| member.leave())
    }
}
