// SPDX-License-Identifier: MIT OR Apache-2.0

//! CPUs as users name them.

use crate::{Error, Result};
use vsched_uapi::VSCHED_MAX_CPUS;
use vsched_vdso::cpus::CpuMask;

/// A set of CPUs that has yet to be checked.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CpuRequest {
    mask: CpuMask,
    /// One that no mask can hold.
    beyond: Option<usize>,
}

impl FromIterator<usize> for CpuRequest {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut request = Self::default();
        for cpu in cpus {
            if cpu >= VSCHED_MAX_CPUS as usize {
                request.beyond = Some(cpu);
                break;
            }
            request.mask.set(cpu as u32, true);
        }
        request
    }
}

impl CpuRequest {
    /// The set, if it has some of `allowed`, which are `owner`'s, and no others.
    pub(crate) fn among(self, allowed: &CpuMask, owner: &str) -> Result<CpuMask> {
        let outside = self.mask.iter().find(|&cpu| !allowed.contains(cpu));
        let problem = match outside.map(|cpu| cpu as usize).or(self.beyond) {
            Some(cpu) => format!("{owner} does not have CPU {cpu}"),
            None if self.mask == CpuMask::default() => "the set of CPUs is empty".into(),
            None => return Ok(self.mask),
        };
        let allowed: Vec<_> = allowed.iter().collect();
        Err(Error::invalid(format!(
            "{problem}: choose among {allowed:?}"
        )))
    }
}
