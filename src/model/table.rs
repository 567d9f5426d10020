//! The way in which each table of a manifest, project or lock is read and written.

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a table whose keys are all optional, and are left out of locks when they say nothing.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
        pub struct $name {
            $($(#[$meta])*
            #[serde(skip_serializing_if = "crate::model::is_default")]
            pub $field: $type,)*
        }
    };
}
pub(crate) use table;
