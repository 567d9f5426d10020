//! One thing that the audit found wrong, and how it is shown.

use std::fmt;

use serde::Serialize;

pub use crate::model::FindingKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub file: String,
    /// What is wrong.
    pub problem: String,
    /// What the user would have seen.
    pub symptom: String,
    /// What to do.
    pub remedy: String,
}

impl Finding {
    pub fn error(kind: FindingKind, file: impl ToString, problem: impl ToString) -> Self {
        Self {
            kind,
            severity: Severity::Error,
            file: file.to_string(),
            problem: problem.to_string(),
            symptom: String::new(),
            remedy: String::new(),
        }
    }

    pub fn seen_as(self, symptom: impl ToString) -> Self {
        Self { symptom: symptom.to_string(), ..self }
    }

    pub fn remedy(self, remedy: impl ToString) -> Self {
        Self { remedy: remedy.to_string(), ..self }
    }

    pub fn at_most(self, severity: Severity) -> Self {
        Self { severity: self.severity.max(severity), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = format!("{:?}", self.severity).to_lowercase();
        // In binaries the store's path is padded with slashes.
        let mut parts = self.problem.split("///");
        let mut problem = parts.next().unwrap_or_default().to_string();
        for part in parts.map(|part| part.trim_start_matches('/')).filter(|it| !it.is_empty()) {
            problem.extend(["/", part]);
        }
        write!(f, "{severity}[{}] {}: {problem}", self.kind, self.file)?;
        let parts = [("you would see", &self.symptom), ("what to do", &self.remedy)];
        parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(label, text)| write!(f, "\n  {label}: {text}"))
    }
}
