//! A content-addressed store whose contents do not depend on where it lies.
//!
//! Files enter through a [`Staging`], are described by a [`Tree`], and become a prefix when
//! their [`Record`] is written. The crate knows no network, manifest or terminal.

mod assembly;
mod candidate;
mod case;
mod checkout;
mod compare;
mod digest;
mod error;
pub mod files;
mod flush;
mod folders;
mod gc;
mod hold;
mod home;
mod layout;
mod lock;
mod patches;
mod patching;
mod path;
mod processes;
mod record;
pub mod relocate;
mod repair;
mod scratch;
mod staging;
mod stored;
mod tree;
mod verify;
mod view;
pub mod work_folder;

pub use assembly::Assembly;
pub use candidate::Candidate;
pub use digest::{Digest, Hasher};
pub use error::{Error, Result};
pub use folders::Folder;
pub use gc::{Collected, GcOptions};
pub use hold::Hold;
pub use home::{Signer, Store};
pub use lock::{Lock, Wait, on_wait};
pub use path::{PrefixName, RelPath};
pub use record::{Exports, Origin, Provenance, PythonExports, Record, Reference};
pub use scratch::Scratch;
pub use staging::Staging;
pub use tree::{Blob, Entry, Mark, Tree};
pub use verify::{Damage, Verified};
pub use view::{View, ViewKind};

/// The modification time of everything in a prefix: 1980-01-02, which zip can hold in any zone.
pub const FIXED_TIME: u64 = 315_619_200;

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Lets serde read and write a validated type through its `FromStr` and `Display`.
#[macro_export]
macro_rules! string_conversions {
    ($type:ty, $error:ty) => {
        impl TryFrom<String> for $type {
            type Error = $error;

            fn try_from(text: String) -> ::std::result::Result<Self, $error> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    };
}
