use std::path::PathBuf;

use serde_json::json;

use super::output;
use super::terminal::Terminal;
use crate::audit::Severity;
use crate::context::Context;
use crate::doctor::{self, Examination};
use crate::error::Result;
use crate::model::Platform;
use crate::report::Reporter;
use crate::words;

/// Say whether binaries will load, and if not, why; with no PATH, check this machine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  mlstore doctor .venv\n  \
                  mlstore doctor /opt/homebrew/lib/libzstd.dylib --platform darwin-arm64")]
pub struct Doctor {
    /// Files, folders, wheels or archives. Name a plugin together with its host
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where they are to run; by default, the wheel's or package's platform, else this machine
    #[arg(long)]
    platform: Option<Platform>,
    /// The oldest macOS or glibc that they are to run on; by default, the wheel's or package's
    #[arg(long, value_name = "VERSION")]
    min_os: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(&self, context: Result<Context>, terminal: &Terminal) -> Result<u8> {
        let is_machine = self.paths.is_empty();
        let (findings, examined) = match context {
            Ok(context) if is_machine => (doctor::examine_machine(&context), 0),
            Err(error) if is_machine => (doctor::cannot_start(&error), 0),
            context => {
                let (context, min_os) = (&context?, self.min_os.clone());
                Examination { context, platform: self.platform, min_os }.run(&self.paths)?
            }
        };
        let count =
            |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let errors = count(Severity::Error);
        let warnings = count(Severity::Warning);
        if self.json {
            output::json(&json!({
                "examined": examined,
                "errors": errors,
                "warnings": warnings,
                "findings": findings,
            }))?;
            return Ok((errors > 0).into());
        }
        for finding in &findings {
            if finding.severity != Severity::Note {
                output::line(finding)?;
            } else if is_machine {
                output::line(format!("ok {}: {}", finding.file, finding.problem))?;
            }
        }
        let what = if is_machine { "this machine".into() } else { words::count(examined, "file") };
        let counts = [words::count(errors, "error"), words::count(warnings, "warning")];
        terminal.note(&format!("examined {what}: {}", counts.join(", ")));
        Ok((errors > 0).into())
    }
}
