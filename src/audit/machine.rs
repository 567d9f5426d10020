//! Whether this machine's processor can run a package.

use super::finding::{Finding, FindingKind};
use crate::{host, words};

pub fn missing_cpu_features(package: &str, features: &[String]) -> Option<Finding> {
    let missing = host::lacking_cpu_features(features);
    let finding = Finding::error(
        FindingKind::CpuLevel,
        package,
        format!("it needs a processor with {}, which this one lacks", words::quoted(&missing)),
    );
    (!missing.is_empty()).then(|| {
        finding
            .seen_as("illegal hardware instruction")
            .remedy("use the package without the variant that asks for it")
    })
}
