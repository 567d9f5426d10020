//! `[image]`: what `pack` puts in an image beside the packages.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::model::table;

table! {
    Image {
        /// Files and folders of the project.
        files: Vec<String>,
        ports: Vec<NumberOrText>,
        labels: BTreeMap<String, String>,
        command: Vec<String>,
        entrypoint: Vec<String>,
        user: Option<NumberOrText>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or a text in quotes")]
pub enum NumberOrText {
    Number(u32),
    Text(String),
}

impl fmt::Display for NumberOrText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Image {
    /// Each as `8000/tcp`.
    pub fn exposed_ports(&self) -> Result<Vec<String>> {
        let normal = |port: &NumberOrText| {
            let text = port.to_string();
            let (number, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
            match (number.parse::<u16>(), protocol) {
                (Ok(number @ 1..), "tcp" | "udp" | "sctp") => Ok(format!("{number}/{protocol}")),
                _ => {
                    bail!(
                        "`image.ports` lists `{text}`";
                        "write a port such as 8000, or \"53/udp\""
                    )
                }
            }
        };
        self.ports.iter().map(normal).collect()
    }
}
