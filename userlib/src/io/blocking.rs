// SPDX-License-Identifier: MIT OR Apache-2.0

//! The blocking forms of I/O.

use super::{AsyncRead, AsyncWrite};
use crate::block_on;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;

/// Gives an async stream the standard [`Read`] and [`Write`], which wait in [`block_on`].
#[derive(Debug)]
pub struct Blocking<T>(pub T);

impl<T: AsyncRead + Unpin> Read for Blocking<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        block_on(poll_fn(|context| {
            Pin::new(&mut self.0).poll_read(context, buffer)
        }))
    }
}

impl<T: AsyncWrite + Unpin> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(poll_fn(|context| {
            Pin::new(&mut self.0).poll_write(context, bytes)
        }))
    }

    fn flush(&mut self) -> io::Result<()> {
        block_on(poll_fn(|context| Pin::new(&mut self.0).poll_flush(context)))
    }
}

/// Defines `blocking_x` as `block_on` of the async function `x`.
macro_rules! blocking_forms {
    ($($name:ident = $of:ident($(&$this:ident)? $(,)? $($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("The blocking form of [`Self::", stringify!($of), "`].")]
        pub fn $name($(&$this,)? $($argument: $type),*) -> std::io::Result<$output> {
            $crate::block_on(Self::$of($($this,)? $($argument),*))
        }
    )*};
}
pub(crate) use blocking_forms;
