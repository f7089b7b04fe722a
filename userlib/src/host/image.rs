// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding the scheduler's entry points in the injected image.

use crate::{Error, ErrorKind, Result};
use elf::{ElfBytes, ParseError, endian::NativeEndian};
use vsched_uapi::VSCHED_VDSO_VERSION;
use vsched_vdso::calls::Calls;

/// # Safety
///
/// `image` must be the vDSO, where the module mapped it.
pub(super) unsafe fn resolve(image: &[u8]) -> Result<Calls> {
    let version = VSCHED_VDSO_VERSION.strip_suffix(b"\0").unwrap_or_default();
    let exports = exports(image, version).unwrap_or_default();
    let find = |name: &'static str| match exports.iter().find(|export| export.0 == name.as_bytes())
    {
        Some(&(_, offset)) if offset < image.len() => Ok(image[offset..].as_ptr()),
        _ => Err(Error::new(
            ErrorKind::Incompatible,
            format!(
                "the vDSO of vsched.ko has no {name}@{}: load a module as new as this library",
                version.escape_ascii()
            ),
        )),
    };
    // SAFETY: A symbol of this version is the function that `vsched.h` declares.
    unsafe { Calls::resolve(find) }
}

/// The name and the offset of each symbol of `version`.
fn exports<'a>(image: &'a [u8], version: &[u8]) -> Result<Vec<(&'a [u8], usize)>, ParseError> {
    let elf = ElfBytes::<NativeEndian>::minimal_parse(image)?;
    let mut exports = Vec::new();
    if let (Some((symbols, strings)), Some(versions)) =
        (elf.dynamic_symbol_table()?, elf.symbol_version_table()?)
    {
        for (index, symbol) in symbols.iter().enumerate() {
            let defined = versions
                .get_definition(index)?
                .and_then(|mut it| it.names.next());
            if defined.transpose()?.map(str::as_bytes) == Some(version) {
                exports.push((
                    strings.get_raw(symbol.st_name as usize)?,
                    symbol.st_value as usize,
                ));
            }
        }
    }
    Ok(exports)
}
