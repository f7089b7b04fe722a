// SPDX-License-Identifier: GPL-2.0

//! The vDSO and the shared pages in a member's address space.
//!
//! ```text
//! | image r-xp | queues r--s | hints  lanes  carriers  sources  ledger rw-s |
//! ```
//!
//! The image is a private mapping of a file made for this member, so nothing that it does to the
//! text reaches a peer. The other two map `/dev/vsched`, and the membership ends with either.
//! An observer may map the same pages, but only to read them.

use super::member::Member;
use super::pages::Mappable;
use super::sys::helpers;
use core::ptr::{NonNull, from_ref};
use kernel::error::{from_err_ptr, to_result};
use kernel::ffi::{c_int, c_ulong};
use kernel::mm::virt::VmaNew;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::sync::aref::ARef;
use kernel::{bindings, fs::File, prelude::*};
use vsched_uapi::*;

/// RISC-V copies bytes one at a time unless both ends are aligned.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(
    env!("VSCHED_OBJ"),
    "/vdso/vsched.so"
)));
static IMAGE: &[u8] = &ALIGNED.0;

const PROT_READ: c_ulong = 1;
const PROT_WRITE: c_ulong = 2;
const PROT_EXEC: c_ulong = 4;
const MAP_SHARED: c_ulong = 0x01;
const MAP_PRIVATE: c_ulong = 0x02;
const MAP_FIXED: c_ulong = 0x10;

/// The arrays in the order of their offsets in the device. Only the first is read-only.
fn arrays(member: &Member) -> [&dyn Mappable; 6] {
    let domain = &member.domain;
    [
        &domain.queues,
        &domain.hints,
        &member.lanes,
        &member.carriers,
        &member.sources,
        &member.ledger,
    ]
}

/// The offset of each of the [`arrays`], and then of their end.
fn offsets(member: &Member) -> [usize; 7] {
    let mut offsets = [0; 7];
    for (index, array) in arrays(member).into_iter().enumerate() {
        offsets[index + 1] = offsets[index] + array.size();
    }
    offsets
}

/// Writes the offsets to `reply`.
pub(crate) fn describe(member: &Member, reply: &mut vsched_observe) {
    [
        reply.queues,
        _,
        reply.lanes,
        reply.carriers,
        reply.sources,
        reply.ledger,
        reply.end,
    ] = offsets(member).map(|offset| offset as u64);
}

fn mmap(
    file: &File,
    at: usize,
    size: usize,
    prot: c_ulong,
    flags: c_ulong,
    offset: usize,
) -> Result<usize> {
    // SAFETY: The file is valid. Whatever the addresses, only the caller's own memory changes.
    let address = unsafe { bindings::vm_mmap(file.as_ptr(), at, size, prot, flags, offset) };
    from_err_ptr(address as *mut u8).map(|address| address as usize)
}

/// shmem has no disk to fill: its `ENOSPC` means that an allocation failed.
fn shortage(error: Error) -> Error {
    if error == ENOSPC { ENOMEM } else { error }
}

/// A new file of `size` zeros, which take no memory until they are touched.
pub(crate) fn memory_file(name: &CStr, size: usize) -> Result<ARef<File>> {
    // SAFETY: The name is a C string.
    let file = unsafe { helpers::vsched_shmem_file(name.as_char_ptr(), size) };
    let file = NonNull::new(from_err_ptr(file).map_err(shortage)?).ok_or(ENOMEM)?;
    // SAFETY: We own the one reference to this new file, which is in no descriptor table.
    Ok(unsafe { ARef::from_raw(file.cast()) })
}

/// Maps the first `size` bytes of `file` into the caller, to read and write.
pub(crate) fn share(file: &File, size: usize) -> Result<usize> {
    mmap(file, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, 0)
}

/// A new file that holds the image. The device itself cannot be mapped executable where `/dev` is
/// mounted `noexec`.
fn image_file() -> Result<ARef<File>> {
    let file = memory_file(c"[vsched]", IMAGE.len())?;
    for (index, text) in IMAGE.chunks(PAGE_SIZE).enumerate() {
        // SAFETY: It is a shmem file, and the text is readable and fits in a page.
        let error = unsafe {
            helpers::vsched_shmem_write(file.as_ptr(), index, text.as_ptr().cast(), text.len())
        };
        to_result(error).map_err(shortage)?;
    }
    Ok(file)
}

/// Maps everything into the caller, through `device`, and writes the addresses to `reply`.
pub(crate) fn map(member: &Member, device: &File, reply: &mut vsched_attach) -> Result {
    let text = IMAGE.len().next_multiple_of(PAGE_SIZE);
    let offsets @ [_, read_only, .., data] = offsets(member);

    // The image's mapping reserves room for the others, which replace its tail.
    let image = mmap(
        &*image_file()?,
        0,
        text + data,
        PROT_READ | PROT_EXEC,
        MAP_PRIVATE,
        0,
    )?;
    let map_data = |start, end, prot| {
        mmap(
            device,
            image + text + start,
            end - start,
            prot,
            MAP_SHARED | MAP_FIXED,
            start,
        )
    };
    (reply.image, reply.size_mapped) = (image as u64, (text + data) as u64);
    map_data(0, read_only, PROT_READ)
        .and_then(|_| map_data(read_only, data, PROT_READ | PROT_WRITE))
        .inspect_err(|_| unmap(reply.image, reply.size_mapped))?;

    [
        reply.queues,
        reply.hints,
        reply.lanes,
        reply.carriers,
        reply.sources,
        reply.ledger,
        _,
    ] = offsets.map(|offset| (image + text + offset) as u64);
    reply.image_size = IMAGE.len() as u64;
    reply.cpus = member.domain.cpus();
    Ok(())
}

/// Undoes [`map`] or [`share`].
pub(crate) fn unmap(address: u64, size: u64) {
    // SAFETY: Only the caller's own memory changes.
    unsafe { bindings::vm_munmap(address as usize, size as usize) };
}

/// Sets up one of the device mappings that [`map`] asks for.
///
/// # Safety
///
/// The file behind `area` must keep `member` alive.
pub(crate) unsafe fn adopt(member: &Member, area: &VmaNew) -> Result {
    if !area.writable() {
        area.try_clear_maywrite()?;
    }
    // SAFETY: The caller vouches for the member.
    unsafe { set_up(member, area, &MEMBERS) }
}

/// Sets up an observer's mapping, which can never be written.
///
/// # Safety
///
/// As for [`adopt`].
pub(crate) unsafe fn show(member: &Member, area: &VmaNew) -> Result {
    area.try_clear_maywrite().map_err(|_| EACCES)?;
    // SAFETY: The caller vouches for the member.
    unsafe { set_up(member, area, &OBSERVERS) }
}

/// # Safety
///
/// As for [`adopt`].
unsafe fn set_up(member: &Member, area: &VmaNew, operations: &'static Operations) -> Result {
    area.try_clear_mayexec()?;
    area.set_dontcopy();
    area.set_dontexpand();
    // SAFETY: A new area is ours to set up.
    unsafe {
        (*area.as_ptr()).vm_private_data = from_ref(member).cast_mut().cast();
        (*area.as_ptr()).vm_ops = &operations.0;
    }
    Ok(())
}

struct Operations(bindings::vm_operations_struct);

// SAFETY: It holds only function pointers.
unsafe impl Sync for Operations {}

static OBSERVERS: Operations = Operations(bindings::vm_operations_struct {
    fault: Some(fault),
    ..pin_init::zeroed()
});

static MEMBERS: Operations = Operations(bindings::vm_operations_struct {
    open: Some(disown_copy),
    close: Some(close),
    fault: Some(fault),
    may_split: Some(refuse_split),
    mremap: Some(refuse_move),
    ..pin_init::zeroed()
});

/// # Safety
///
/// `area` must be one that [`set_up`] was given, and stay valid while the result is used.
unsafe fn member_of<'a>(area: *mut bindings::vm_area_struct) -> &'a Member {
    // SAFETY: The area holds a reference to the file, which keeps the member alive.
    unsafe { &*(*area).vm_private_data.cast() }
}

/// `mremap` copies an area before it asks, and closes the copy when it is refused.
///
/// # Safety
///
/// `copy` must be valid, and new.
unsafe extern "C" fn disown_copy(copy: *mut bindings::vm_area_struct) {
    // SAFETY: Nothing else uses a new area yet.
    unsafe { (*copy).vm_ops = &OBSERVERS.0 };
}

/// # Safety
///
/// `area` must be valid, and one that [`adopt`] set up.
unsafe extern "C" fn close(area: *mut bindings::vm_area_struct) {
    // SAFETY: Only `adopt` installs this operation.
    unsafe { member_of(area) }.leave();
}

/// # Safety
///
/// `fault` must be valid, and in an area that [`set_up`] was given.
unsafe extern "C" fn fault(fault: *mut bindings::vm_fault) -> bindings::vm_fault_t {
    // SAFETY: The fault is valid for this call, and only `set_up` installs this operation.
    let (member, mut offset) = unsafe {
        let place = &(*fault).__bindgen_anon_1;
        (member_of(place.vma), place.pgoff << PAGE_SHIFT)
    };
    for array in arrays(member) {
        if offset < array.size() {
            let Ok(page) = array.page(offset) else {
                return bindings::vm_fault_reason_VM_FAULT_OOM;
            };
            // SAFETY: The fault is ours to answer, and takes over the page's new reference.
            unsafe { (*fault).page = page };
            return 0;
        }
        offset -= array.size();
    }
    bindings::vm_fault_reason_VM_FAULT_SIGBUS
}

extern "C" fn refuse_split(_: *mut bindings::vm_area_struct, _: c_ulong) -> c_int {
    EINVAL.to_errno()
}

extern "C" fn refuse_move(_: *mut bindings::vm_area_struct) -> c_int {
    EINVAL.to_errno()
}
