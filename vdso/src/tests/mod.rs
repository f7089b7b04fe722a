// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The core's tests, on the host. With `--cfg loom`, the models take the place of the others.

#[cfg(not(loom))]
mod arbiter;
#[cfg(not(loom))]
mod garbage;
#[cfg(not(loom))]
mod lane;
#[cfg(loom)]
mod loom;
#[cfg(not(loom))]
mod order;
#[cfg(not(loom))]
mod parts;
#[cfg_attr(loom, allow(dead_code))]
mod rig;
