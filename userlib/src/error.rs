// SPDX-License-Identifier: MIT OR Apache-2.0

//! The one error type of the runtime.

use std::{fmt, io};

/// The result of a call that fails with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text names the cause and the remedy.
pub struct Error(Box<(ErrorKind, String)>);

/// What a program can tell an [`Error`] by.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// `vsched.ko` is not loaded, or a standalone runtime is asked for what only the module can do.
    NoModule,
    /// The process lacks a right.
    PermissionDenied,
    /// The module, the domain or a peer is not what the caller requires.
    Incompatible,
    /// An argument is out of range.
    InvalidInput,
    /// A documented limit has been reached.
    Limit,
    /// The runtime has shut down, or belongs to the parent of this forked process.
    ShutDown,
    /// Another end holds that name in the domain.
    NameInUse,
    /// The other end has been dropped, or its process has died.
    PeerGone,
    /// The other end has written what no correct one would.
    Corrupt,
    /// A server dropped the request, or a published task ended without an exit code.
    Unanswered,
    /// Linux refused for another reason.
    Os,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self(Box::new((kind, text.to_string())))
    }

    #[cold]
    pub(crate) fn invalid(text: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    /// Linux gave `cause` when asked to do `what`.
    #[cold]
    pub(crate) fn os(what: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        Self::new(ErrorKind::Os, format!("cannot {what}: {}", cause.into()))
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// The same as `Display`, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::Limit => io::ErrorKind::QuotaExceeded,
            ErrorKind::NameInUse => io::ErrorKind::AddrInUse,
            ErrorKind::PeerGone => io::ErrorKind::BrokenPipe,
            ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
