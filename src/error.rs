//! One error type: what went wrong, what caused it, and what to do next.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use crate::words::hide_passwords;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const MORE_MEMORY: &str = "free some memory, or raise the limit on it (`ulimit -v`)";

type Cause = dyn std::error::Error + Send + Sync;

#[derive(Clone, Debug, Default)]
pub struct Error {
    /// What was being done, innermost first.
    context: Vec<String>,
    cause: Option<Arc<Cause>>,
    hints: Vec<String>,
    exit_code: Option<u8>,
    /// The cause lies in a cache, even if that is a folder of this machine.
    is_in_cache: bool,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self::default().context(message)
    }

    pub fn context(mut self, message: impl Display) -> Self {
        self.context.push(message.to_string());
        self
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hints.push(hide_passwords(&hint.to_string()));
        self
    }

    /// For a caller that knows a better next step.
    pub fn without_hints(self) -> Self {
        Self { hints: Vec::new(), ..self }
    }

    /// Marks a command line that makes no sense.
    pub fn usage(self) -> Self {
        self.exiting(2)
    }

    pub fn exiting(self, code: u8) -> Self {
        Self { exit_code: Some(code), ..self }
    }

    pub fn exit_code(&self) -> u8 {
        self.exit_code.unwrap_or(1)
    }

    pub fn io_kind(&self) -> Option<ErrorKind> {
        let cause = self.cause.as_deref()?;
        match cause.downcast_ref() {
            Some(mlstore_store::Error::Io(error)) => Some(error.kind()),
            _ => cause.downcast_ref().map(io::Error::kind),
        }
    }

    /// Whether this machine's disk is at fault, so that another source would not help.
    pub fn is_local(&self) -> bool {
        !self.is_in_cache && self.disk_hint().is_some()
    }

    /// Marks a failure to read or write a cache, which says nothing about the home's disk.
    pub fn in_cache(self) -> Self {
        Self { is_in_cache: true, ..self }
    }

    /// The first cause of this type, however deep libraries have wrapped it.
    pub fn find<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        let first = self.cause.as_deref().map(|cause| cause as &dyn std::error::Error);
        // The `source` of an `io::Error` skips the error that it wraps.
        std::iter::successors(first, |cause| match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref().map(|inner| inner as &dyn std::error::Error),
            None => cause.source(),
        })
    }

    pub fn has_io_kind(&self, kind: ErrorKind) -> bool {
        self.causes().any(|cause| cause.downcast_ref().map(io::Error::kind) == Some(kind))
    }

    /// Whether nothing listens at the address that was called.
    pub fn is_refused(&self) -> bool {
        self.has_io_kind(ErrorKind::ConnectionRefused)
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.io_kind() == Some(ErrorKind::OutOfMemory)
    }

    pub fn is_newer_format(&self) -> bool {
        matches!(self.find(), Some(mlstore_store::Error::NewerFormat { .. }))
    }

    fn disk_hint(&self) -> Option<&'static str> {
        match self.io_kind()? {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded if self.is_in_cache => {
                Some("the cache's disk is full: free some space with `mlstore cache gc URL`")
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied if self.is_in_cache => {
                Some("check the permissions of the cache's folder")
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Some("free some space (`mlstore gc`), or point `MLSTORE_HOME` at a larger disk")
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => Some(
                "check that path's permissions; if it lies in `MLSTORE_HOME`, that must be yours \
                 to write",
            ),
            _ => None,
        }
    }

    pub fn hints(&self) -> Vec<&str> {
        let store = self.cause.as_deref().and_then(|cause| cause.downcast_ref());
        let general = store.and_then(mlstore_store::Error::hint).or(self.disk_hint());
        let general = general.or(self.is_out_of_memory().then_some(MORE_MEMORY));
        general.into_iter().chain(self.hints.iter().map(String::as_str)).collect()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.context.iter().rev().cloned().collect();
        let first = self.cause.as_deref().map(|cause| cause as &dyn std::error::Error);
        for cause in std::iter::successors(first, |cause| cause.source()) {
            let text = cause.to_string();
            if !parts.last().is_some_and(|last| last.contains(&text)) {
                parts.push(text);
            }
        }
        // Libraries and parsers quote addresses, so this is done for every message.
        f.write_str(&hide_passwords(&parts.join(": ")))
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Error {
    fn from(cause: E) -> Self {
        Self { cause: Some(Arc::new(cause)), ..Self::default() }
    }
}

/// What clap asks of a type that arguments are parsed into.
impl From<Error> for Box<Cause> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

pub trait WithContext<T> {
    fn context<M: Display>(self, message: impl FnOnce() -> M) -> Result<T>;
}

impl<T, E: Into<Error>> WithContext<T> for Result<T, E> {
    fn context<M: Display>(self, message: impl FnOnce() -> M) -> Result<T> {
        self.map_err(|error| error.into().context(message()))
    }
}

impl<T> WithContext<T> for Option<T> {
    fn context<M: Display>(self, message: impl FnOnce() -> M) -> Result<T> {
        self.ok_or_else(|| Error::new(message()))
    }
}

/// Returns an error made as by `format!`; after a `;` comes its hint.
macro_rules! bail {
    ($($message:expr),+ $(; $($hint:expr),+)?) => {
        return Err($crate::error::Error::new(format!($($message),+))$(.hint(format!($($hint),+)))?)
    };
}

pub(crate) use bail;
