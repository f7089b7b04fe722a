// SPDX-License-Identifier: GPL-2.0

//! Two members that meet at a name, and share memory.
//!
//! ```text
//!  connect             listen               accept
//! --------> waiting ----------> backlog ------------> joined
//!           no bell           rings the listener      each end rings the other
//! ```
//!
//! A name is used only to meet. Once a link has found a listener it never looks for another, so no
//! old end reaches a newcomer.

use super::bell::Bell;
use super::domain::Name;
use super::mapping;
use super::member::Member;
use super::source::{Binding, Port};
use super::sys::{ACCOUNTED, errno};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::rbtree::{RBTree, RBTreeNodeReservation};
use kernel::sync::{Arc, MutexGuard, aref::ARef};
use kernel::{fs::File, prelude::*};
use vsched_uapi::*;

/// A domain's names.
///
/// # Invariants
///
/// A port is taken out of it before its binding ends. Every caller of a name that has a listener is
/// in that listener's backlog.
pub(crate) struct Directory {
    listeners: RBTree<Name, Offer>,
    callers: RBTree<Ticket, Caller>,
    tickets: u64,
}

/// A name, and a place in its line.
type Ticket = (Name, u64);

struct Offer {
    port: Port,
    fingerprint: u64,
    bytes: u64,
    backlog: u32,
}

/// A link that has not been accepted.
struct Caller {
    /// `None` once it has closed in the backlog, where what it wrote can still be read.
    port: Option<Port>,
    fingerprint: u64,
    memory: Arc<Memory>,
}

struct Memory {
    /// It is as long as any listener may ask for, so that meeting one cannot fail.
    file: ARef<File>,
    /// 0 until a listener is found.
    bytes: AtomicU64,
}

/// The binding of a name.
pub(crate) struct Listener {
    port: Port,
    name: Name,
}

/// The binding of either end of a link.
pub(crate) struct End {
    port: Port,
    ticket: Ticket,
    memory: Arc<Memory>,
}

impl Port {
    fn directory(&self) -> MutexGuard<'_, Directory> {
        self.member().domain.directory.lock()
    }

    fn with_bell(self, change: impl FnOnce(&Bell)) {
        if let Some(bell) = self.member().bells.get(self.source) {
            change(bell);
        }
    }

    fn hang_up(self) {
        self.with_bell(Bell::clear);
        self.fire(VSCHED_READY_GONE);
    }
}

impl Offer {
    fn admit(&mut self, caller: &Caller) {
        self.backlog += 1;
        caller.memory.bytes.store(self.bytes, Relaxed);
        if let Some(port) = caller.port {
            port.with_bell(|bell| bell.set(self.port));
            port.fire(VSCHED_READY_LINKED);
        }
        self.port.fire(VSCHED_READY_BELL);
    }
}

impl Directory {
    pub(crate) fn new() -> Self {
        Self {
            listeners: RBTree::new(),
            callers: RBTree::new(),
            tickets: 0,
        }
    }

    /// The first caller of that name at or after `ticket`.
    fn caller_from(&self, ticket: Ticket) -> Option<Ticket> {
        let found = *self.callers.cursor_lower_bound(&ticket)?.current().0;
        (found.0 == ticket.0).then_some(found)
    }

    fn take_caller(&mut self, name: Name) -> Option<(Ticket, Caller)> {
        let ticket = self.caller_from((name, 0))?;
        Some((ticket, self.callers.remove(&ticket)?))
    }

    /// Shows a new listener to those who came first.
    fn introduce(&mut self, name: Name, offer: &mut Offer) {
        let mut next = 0;
        while let Some(ticket) = self.caller_from((name, next)) {
            next = ticket.1 + 1;
            let caller = self.callers.get(&ticket);
            if let Some(caller) = caller.filter(|it| it.fingerprint == offer.fingerprint) {
                offer.admit(caller);
            } else if let Some(port) = self.callers.remove(&ticket).and_then(|it| it.port) {
                port.fire(VSCHED_READY_MISMATCH);
            }
        }
    }
}

impl Member {
    /// `VSCHED_IOC_LISTEN`.
    pub(crate) fn listen(&self, request: &vsched_link) -> Result {
        let name = Name::new(request.name)?;
        if request.bytes == 0 {
            return Err(EINVAL);
        } else if request.bytes > VSCHED_MAX_LINK_BYTES.into() {
            return Err(EMSGSIZE);
        }
        self.bind(request.source, |port| {
            let node = RBTreeNodeReservation::new(ACCOUNTED)?;
            let mut directory = port.directory();
            if directory.listeners.get(&name).is_some() {
                return Err(errno::EADDRINUSE());
            }
            let mut offer = Offer {
                port,
                fingerprint: request.fingerprint,
                bytes: request.bytes,
                backlog: 0,
            };
            directory.introduce(name, &mut offer);
            directory.listeners.insert(node.into_node(name, offer));
            Ok(Binding::Listener(Listener { port, name }))
        })
    }

    /// `VSCHED_IOC_CONNECT`.
    pub(crate) fn connect(&self, request: &vsched_link) -> Result {
        let name = Name::new(request.name)?;
        if request.bytes != 0 {
            return Err(EINVAL);
        }
        self.bind(request.source, |port| {
            self.bells.populate(port.source)?;
            let node = RBTreeNodeReservation::new(ACCOUNTED)?;
            let memory = Memory {
                file: mapping::memory_file(c"[vsched link]", VSCHED_MAX_LINK_BYTES as usize)?,
                bytes: AtomicU64::new(0),
            };
            let memory = Arc::new(memory, ACCOUNTED)?;
            let caller = Caller {
                port: Some(port),
                fingerprint: request.fingerprint,
                memory: memory.clone(),
            };
            let mut directory = port.directory();
            if let Some(offer) = directory.listeners.get_mut(&name) {
                if offer.fingerprint != caller.fingerprint {
                    return Err(errno::EPROTOTYPE());
                } else if offer.backlog >= VSCHED_MAX_BACKLOG {
                    return Err(errno::ENOBUFS());
                }
                offer.admit(&caller);
            }
            directory.tickets += 1;
            let ticket = (name, directory.tickets);
            directory.callers.insert(node.into_node(ticket, caller));
            Ok(Binding::End(End {
                port,
                ticket,
                memory,
            }))
        })
    }

    /// `VSCHED_IOC_ACCEPT`.
    pub(crate) fn accept(&self, listener: u32, source: u32) -> Result {
        let name = match self.bindings.lock().get(listener)? {
            Binding::Listener(listener) => listener.name,
            _ => return Err(EINVAL),
        };
        self.bind(source, |port| {
            let bell = self.bells.populate(source)?;
            let mut directory = port.directory();
            // Another thread may have closed it, and another member taken the name.
            let offer = directory.listeners.get_mut(&name);
            let offer = offer
                .filter(|it| it.port.member == port.member)
                .ok_or(ENOENT)?;
            offer.backlog = offer.backlog.checked_sub(1).ok_or(EAGAIN)?;
            let (ticket, caller) = directory.take_caller(name).ok_or(EAGAIN)?;
            match caller.port {
                Some(peer) => {
                    bell.set(peer);
                    peer.with_bell(|bell| bell.set(port));
                }
                None => port.hang_up(),
            }
            let memory = caller.memory;
            Ok(Binding::End(End {
                port,
                ticket,
                memory,
            }))
        })
    }

    /// `VSCHED_IOC_MAP`.
    pub(crate) fn map_link(&self, request: &mut vsched_link_memory) -> Result {
        let memory = match self.bindings.lock().get(request.source)? {
            Binding::End(end) => end.memory.clone(),
            _ => return Err(EINVAL),
        };
        request.bytes = memory.bytes.load(Relaxed);
        if request.bytes == 0 {
            return Err(EAGAIN);
        }
        request.address = mapping::share(&memory.file, request.bytes as usize)? as u64;
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut directory = self.port.directory();
        directory.listeners.remove(&self.name);
        while let Some((_, caller)) = directory.take_caller(self.name) {
            caller.port.into_iter().for_each(Port::hang_up);
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut directory = self.port.directory();
        let mut peer = None;
        self.port.with_bell(|bell| {
            peer = bell.get();
            bell.clear();
        });
        match (directory.callers.get_mut(&self.ticket), peer) {
            (Some(caller), Some(_listener)) => caller.port = None,
            (Some(_), None) => drop(directory.callers.remove(&self.ticket)),
            (None, Some(peer)) => peer.hang_up(),
            (None, None) => {}
        }
    }
}
