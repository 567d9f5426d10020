//! A content-addressed store whose contents do not depend on where it lies.
//!
//! Files enter through a [`Staging`], are described by a [`Tree`], and become a prefix when
//! their [`Record`] is written. The crate knows no network, manifest or terminal.

mod assembly;
mod candidate;
mod digest;
mod error;
pub mod files;
mod flush;
mod gc;
mod home;
mod layout;
mod lock;
mod path;
mod record;
pub mod relocate;
mod repair;
mod staging;
mod tree;
mod verify;
mod view;

pub use assembly::Assembly;
pub use candidate::Candidate;
pub use digest::{Digest, Hasher};
pub use error::{Error, Result};
pub use gc::{Collected, GcOptions};
pub use home::{Signer, Store};
pub use lock::{Hold, Lock, Scratch};
pub use path::{PrefixName, RelPath};
pub use record::{Exports, Origin, Provenance, PythonExports, Record, Reference};
pub use staging::Staging;
pub use tree::{Blob, Entry, Mark, Tree};
pub use verify::{Damage, Verified};
pub use view::{View, ViewKind};

/// The modification time of everything in a prefix: 1980-01-02, which zip can hold in any zone.
pub const FIXED_TIME: u64 = 315_619_200;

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
