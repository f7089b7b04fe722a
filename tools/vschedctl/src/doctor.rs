// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl doctor`. It changes nothing, and joins no domain.

use crate::clock::Rate;
use crate::device::{self, Filter, PATH};
use crate::snapshot::Snapshot;
use crate::text::Text;
use anyhow::Result;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use rustix::time::{ClockId, clock_getres};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use vsched_uapi::VSCHED_ABI_VERSION;

const OLDEST_LINUX: (u32, u32) = (7, 2);
/// Less than this is used up by the stacks of a few carriers.
const ENOUGH_LOCKED_BYTES: u64 = 64 << 20;

enum Finding {
    Good(String),
    /// A feature will not work, or tasks will be late. With the remedy.
    Warning(String, &'static str),
    /// vsched will not work. With the remedy.
    Failure(String, &'static str),
}
use Finding::*;

pub fn run(out: &mut impl Write) -> Result<ExitCode> {
    let uname = rustix::system::uname();
    let release = Text::padded(uname.release().to_bytes()).to_string();
    let is_loaded = Path::new("/sys/module/vsched").exists() || Path::new(PATH).exists();
    let mut findings = vec![kernel(&release, &uname.version().to_string_lossy())];
    if is_loaded {
        findings.push(Good("vsched.ko is loaded".into()));
        findings.push(access());
    } else {
        findings.push(module(&release));
    }
    findings.extend([timers(), real_time(), locked_memory()]);
    findings.extend(starvation());

    for finding in &findings {
        match finding {
            Good(fact) => writeln!(out, "ok       {fact}")?,
            Warning(fact, remedy) => writeln!(out, "warning  {fact}\n         {remedy}")?,
            Failure(fact, remedy) => writeln!(out, "FAILED   {fact}\n         {remedy}")?,
        }
    }
    let has_failed = findings.iter().any(|it| matches!(it, Failure(..)));
    Ok(u8::from(has_failed).into())
}

fn kernel(release: &str, version: &str) -> Finding {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut number = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
    let config = fs::read_to_string(format!("/boot/config-{release}"));
    let lacks = |option| {
        config
            .iter()
            .any(|it| !it.lines().any(|line| line == option))
    };
    if (number(), number()) < OLDEST_LINUX {
        Failure(
            format!("Linux {release} is too old: vsched needs 7.2 or later"),
            "On Debian 13: apt install -t trixie-backports linux-image-amd64 linux-headers-amd64",
        )
    } else if lacks("CONFIG_RUST=y") {
        Failure(
            format!("Linux {release} was built without CONFIG_RUST"),
            "Rebuild it with CONFIG_RUST=y, or use a kernel that has it, such as Debian's for amd64.",
        )
    } else if version.contains("PREEMPT_RT") {
        Failure(
            format!("Linux {release} has PREEMPT_RT, which vsched does not support"),
            "Boot a kernel without it.",
        )
    } else {
        Good(format!("Linux {release}"))
    }
}

/// Why it is not loaded.
fn module(release: &str) -> Finding {
    let folder = Path::new("/lib/modules").join(release);
    let modules = fs::read_to_string(folder.join("modules.dep")).unwrap_or_default();
    let enforces = fs::read("/sys/module/module/parameters/sig_enforce");
    if !modules.contains("/vsched.ko") {
        Failure(
            format!("vsched.ko is not installed for Linux {release}"),
            match folder.join("build").exists() {
                true => {
                    "Install the package vsched-dkms, or run `sudo make install` in vsched's source."
                }
                false => {
                    "Install this kernel's headers (apt install linux-headers-$(uname -r)), and then vsched."
                }
            },
        )
    } else if enforces.is_ok_and(|it| it.starts_with(b"Y")) {
        Failure(
            "vsched.ko is not loaded, and this kernel loads only signed modules".into(),
            "Enrol the key of DKMS (mokutil --import /var/lib/dkms/mok.pub), reboot, and run: sudo modprobe vsched",
        )
    } else {
        Failure(
            "vsched.ko is installed but not loaded".into(),
            "Run: sudo modprobe vsched",
        )
    }
}

fn access() -> Finding {
    let file = File::options().read(true).write(true).open(PATH);
    match file.and_then(|file| device::version(&file)) {
        Ok(VSCHED_ABI_VERSION) => Good(format!(
            "this user may open {PATH}, which has ABI version {VSCHED_ABI_VERSION}"
        )),
        Ok(theirs) => Failure(
            format!("vsched.ko has ABI version {theirs} and vschedctl has {VSCHED_ABI_VERSION}"),
            "Install both from one release, and run: sudo rmmod vsched && sudo modprobe vsched",
        ),
        Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Failure(
            format!("this user may not open {PATH}"),
            match fs::metadata(PATH).is_ok_and(|device| device.mode() & 0o060 == 0o060) {
                true => "Join its group, and log in again: sudo adduser \"$USER\" vsched",
                false => {
                    "Install the udev rule 70-vsched.rules, and run: sudo udevadm trigger -y vsched"
                }
            },
        ),
        Err(cause) => Failure(
            format!("cannot use {PATH}: {cause}"),
            "In a container, pass the device in, as with --device /dev/vsched. Otherwise mount devtmpfs on /dev.",
        ),
    }
}

fn timers() -> Finding {
    match clock_getres(ClockId::Monotonic).tv_nsec {
        1 => Good("timers have high resolution".into()),
        ns => Warning(
            format!("timers fire only every {} us", ns / 1000),
            "Boot without highres=off, with a clock source that supports one-shot timers.",
        ),
    }
}

fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

fn real_time() -> Finding {
    if let Some(limit) = getrlimit(Resource::Rttime).current {
        Warning(
            format!("SCHED_FIFO carriers are refused, since RLIMIT_RTTIME is {limit} us"),
            "If you want them, lift it: ulimit -R unlimited",
        )
    } else if getrlimit(Resource::Rtprio).current == Some(0) && !has(CapabilitySet::SYS_NICE) {
        Warning(
            "this user may not have SCHED_FIFO carriers, so other programs can delay urgent tasks"
                .into(),
            "If you want them, put `@vsched - rtprio 50` in /etc/security/limits.conf, and log in again.",
        )
    } else {
        Good("this user may have SCHED_FIFO carriers".into())
    }
}

fn locked_memory() -> Finding {
    match getrlimit(Resource::Memlock).current {
        Some(bytes) if bytes < ENOUGH_LOCKED_BYTES && !has(CapabilitySet::IPC_LOCK) => Warning(
            format!(
                "this user may lock only {} KB, too little for a runtime that locks its memory",
                bytes >> 10
            ),
            "If you want that, put `@vsched - memlock unlimited` in /etc/security/limits.conf, and log in again.",
        ),
        _ => Good("this user may lock memory".into()),
    }
}

fn starvation() -> Vec<Finding> {
    const REMEDY: &str =
        "Move those threads to other CPUs, or give the members SCHED_FIFO carriers above them.";
    // If the device is of no use, that has been reported.
    let snapshot = Snapshot::take(&Filter::default(), Rate::measure());
    let mut findings = Vec::new();
    for domain in snapshot.iter().flat_map(|snapshot| &snapshot.domains) {
        for fact in domain.cpus.iter().filter_map(|cpu| cpu.starvation()) {
            findings.push(Warning(format!("domain {}: {fact}", domain.name), REMEDY));
        }
    }
    findings
}
