//! The way in which each table of a manifest, project or lock is read and written.

use serde::de::{self, DeserializeOwned, Visitor};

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

/// Whether the table `T` could have the dotted `key`, whatever its value.
pub fn has_key<T: DeserializeOwned>(key: &str) -> bool {
    !matches!(T::deserialize(Dotted(key)), Err(Stop::UnknownKey))
}

/// A key with no value, as nested tables.
struct Dotted<'a>(&'a str);

#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
enum Stop {
    UnknownKey,
    AtValue,
}

impl de::Error for Stop {
    fn custom<M>(_: M) -> Self {
        Self::AtValue
    }

    fn unknown_field(_: &str, _: &[&str]) -> Self {
        Self::UnknownKey
    }
}

impl<'de> de::Deserializer<'de> for Dotted<'_> {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        let (first, rest) = self.0.split_once('.').unwrap_or((self.0, ""));
        let entry = (!first.is_empty()).then_some((first, Dotted(rest)));
        visitor.visit_map(de::value::MapDeserializer::new(entry.into_iter()))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl de::IntoDeserializer<'_, Stop> for Dotted<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
