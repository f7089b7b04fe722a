// SPDX-License-Identifier: MIT OR Apache-2.0

//! A QEMU plugin that counts how often each RISC-V instruction runs between two markers.
//!
//! Its one argument is `out=FILE`. When QEMU exits, FILE gets a line for each instruction that
//! was counted: its address, its host page, its bytes, its count and its disassembly.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::{fs, ptr};

/// `slti zero, zero, 1`, a hint that the ISA leaves for custom use.
const START: u32 = 0x0010_2013;
/// `slti zero, zero, 2`.
const STOP: u32 = 0x0020_2013;

/// Processes may have different code at one address, so the page behind it is part of the key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Instruction {
    address: u64,
    host_page: usize,
    bits: u32,
}

struct Tally {
    count: AtomicU64,
    disassembly: &'static CStr,
}

static TALLIES: Mutex<BTreeMap<Instruction, &Tally>> = Mutex::new(BTreeMap::new());
static COUNTING: AtomicBool = AtomicBool::new(false);
static OUTPUT: OnceLock<String> = OnceLock::new();

type Handle = *mut c_void;
type Callback = unsafe extern "C" fn(c_uint, Handle);
const NO_REGISTERS: c_int = 0;

// From qemu-plugin.h of QEMU 10.0, which Debian does not ship.
unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: unsafe extern "C" fn(u64, Handle));
    fn qemu_plugin_register_atexit_cb(id: u64, callback: extern "C" fn(u64, Handle), data: Handle);
    fn qemu_plugin_register_vcpu_insn_exec_cb(
        insn: Handle,
        callback: Callback,
        flags: c_int,
        data: Handle,
    );
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_vaddr(insn: Handle) -> u64;
    fn qemu_plugin_insn_haddr(insn: Handle) -> Handle;
    fn qemu_plugin_insn_data(insn: Handle, bytes: *mut c_void, length: usize) -> usize;
    fn qemu_plugin_insn_disas(insn: Handle) -> *const c_char;
}

/// The version of the plugin API that the declarations above follow.
#[unsafe(export_name = "qemu_plugin_version")]
pub static VERSION: c_int = 4;

/// QEMU's way in.
///
/// # Safety
///
/// `id` is this plugin's, and `argv` holds `argc` strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: Handle,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: There is one string in `argv`.
    let argument = (argc == 1).then(|| unsafe { CStr::from_ptr(*argv) }.to_string_lossy());
    let Some(path) = argument.as_ref().and_then(|text| text.strip_prefix("out=")) else {
        eprintln!("the profiler takes one argument, out=FILE");
        return -1;
    };
    OUTPUT.get_or_init(|| path.to_owned());
    // SAFETY: `id` is ours, and the callbacks have the types that QEMU calls.
    unsafe {
        qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
        qemu_plugin_register_atexit_cb(id, write_counts, ptr::null_mut());
    }
    0
}

/// # Safety
///
/// `block` is the block that QEMU is translating.
unsafe extern "C" fn instrument(_id: u64, block: Handle) {
    let mut tallies = TALLIES.lock().unwrap();
    // SAFETY: The block and its instructions live until we return, `bits` has room for the 4
    // bytes asked for, and a disassembly is a string of our own that we never free.
    unsafe {
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let insn = qemu_plugin_tb_get_insn(block, index);
            let mut bits = 0u32;
            qemu_plugin_insn_data(insn, (&raw mut bits).cast(), 4);
            let address = qemu_plugin_insn_vaddr(insn);
            let host_page = qemu_plugin_insn_haddr(insn).addr() / 4096;
            let tally = tallies
                .entry(Instruction {
                    address,
                    host_page,
                    bits,
                })
                .or_insert_with(|| {
                    let disassembly = CStr::from_ptr(qemu_plugin_insn_disas(insn));
                    Box::leak(Box::new(Tally {
                        count: AtomicU64::new(0),
                        disassembly,
                    }))
                });
            let data = ptr::from_ref::<Tally>(tally).cast_mut().cast();
            let callback: Callback = match bits {
                START => switch::<true>,
                STOP => switch::<false>,
                _ => count,
            };
            qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, NO_REGISTERS, data);
        }
    }
}

extern "C" fn switch<const ON: bool>(_cpu: c_uint, _tally: Handle) {
    COUNTING.store(ON, Relaxed);
}

/// # Safety
///
/// `tally` is one that [`instrument`] leaked.
unsafe extern "C" fn count(_cpu: c_uint, tally: Handle) {
    if COUNTING.load(Relaxed) {
        // SAFETY: A leaked tally lives for ever.
        unsafe { &*tally.cast::<Tally>() }
            .count
            .fetch_add(1, Relaxed);
    }
}

extern "C" fn write_counts(_id: u64, _data: Handle) {
    let mut lines = String::new();
    for (
        Instruction {
            address,
            host_page,
            bits,
        },
        tally,
    ) in TALLIES.lock().unwrap().iter()
    {
        let (count, disassembly) = (
            tally.count.load(Relaxed),
            tally.disassembly.to_string_lossy(),
        );
        if count > 0 {
            writeln!(
                lines,
                "{address:x} {host_page:x} {bits:x} {count:x} {disassembly}"
            )
            .unwrap();
        }
    }
    if let Err(error) = fs::write(OUTPUT.get().unwrap(), lines) {
        eprintln!("cannot write the profile: {error}");
    }
}
