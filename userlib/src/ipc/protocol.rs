// SPDX-License-Identifier: MIT OR Apache-2.0

//! How two ends find each other.

use super::line::Header;
use crate::host::padded_name;
use crate::runtime::{shut_down, with_member};
use crate::source::Source;
use crate::{Error, ErrorKind, Result};
use rustix::io::Errno;
use std::sync::Arc;
use vsched_uapi::*;

/// What the two ends must agree on.
#[derive(Clone)]
pub(super) struct Protocol {
    pub(super) name: Arc<str>,
    /// Its kind and its types, in words.
    pub(super) description: String,
    /// The size of a slot in each direction, or 0 if that only counts.
    pub(super) strides: [usize; 2],
}

impl Protocol {
    /// Binds a source by `VSCHED_IOC_LISTEN`, for rings of `capacity`, or else `VSCHED_IOC_CONNECT`.
    pub(super) fn bind(&self, capacity: Option<usize>) -> Result<Source> {
        let slots = self.strides[0].saturating_add(self.strides[1]);
        let bytes = slots
            .saturating_mul(capacity.unwrap_or(1))
            .saturating_add(size_of::<Header>());
        if bytes > VSCHED_MAX_LINK_BYTES as usize {
            return Err(self.error(Errno::MSGSIZE));
        }
        // FNV-1a, which unlike the standard hasher is the same in every program.
        let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let mut request = vsched_link {
            size: size_of::<vsched_link>() as u32,
            source: 0,
            fingerprint: self.description.bytes().fold(0xcbf2_9ce4_8422_2325, mix),
            bytes: capacity.map_or(0, |_| bytes as u64),
            name: padded_name("an end of a link", &self.name)?,
        };
        let command = capacity.map_or(VSCHED_IOC_CONNECT, |_| VSCHED_IOC_LISTEN);
        with_member(|member| {
            member.host.require_module("vsched::ipc")?;
            Source::bind(member, |index| {
                request.source = index;
                // SAFETY: Both commands read one `vsched_link`.
                let result = unsafe { member.host.call(command, &raw const request as usize) };
                result.map(drop).map_err(|errno| self.error(errno))
            })
        })?
    }

    #[cold]
    pub(super) fn error(&self, errno: Errno) -> Error {
        let (name, description) = (&self.name, &self.description);
        let (kind, text) = match errno {
            Errno::ADDRINUSE => (
                ErrorKind::NameInUse,
                format!(
                    "{name:?} is bound already in this domain: drop that end, or choose another name"
                ),
            ),
            Errno::PROTOTYPE => (
                ErrorKind::Incompatible,
                format!("{name:?} is not {description}: use the same kind and types at both ends"),
            ),
            Errno::MSGSIZE => (
                ErrorKind::Limit,
                format!(
                    "{name:?} needs more than the {VSCHED_MAX_LINK_BYTES} bytes that a link may have: use a smaller capacity or smaller messages"
                ),
            ),
            Errno::NOBUFS => (
                ErrorKind::Limit,
                format!(
                    "{VSCHED_MAX_BACKLOG} ends wait for {name:?} to accept them: have it receive first"
                ),
            ),
            Errno::NOTCONN => return shut_down(),
            _ => return Error::os(format!("link to {name:?}"), errno),
        };
        Error::new(kind, text)
    }
}
