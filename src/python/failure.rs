//! What uv prints when it fails → an error that leads with the cause.

use super::wheel_name::WheelTag;
use crate::error::Error;
use crate::model::Platform;
use crate::words;

/// Puts a missing wheel first: uv tells of it last, after the chain that led there.
pub fn explain_failure(output: &str, platform: Platform) -> Error {
    let text = words::printable(output);
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let details: String = lines[lines.len().saturating_sub(40)..]
        .iter()
        .map(|line| format!("\n  | {line}"))
        .collect();
    let lacking = flat.split("Wheels are available for `").skip(1).find_map(|rest| {
        let (name, rest) = rest.split_once("` (v")?;
        let (version, rest) = rest.split_once(") on the following platform")?;
        let tags = rest.split("hint:").next()?.split('`').skip(1).step_by(2);
        let tags = tags.flat_map(|tag| WheelTag::all(&format!("-{tag}.whl")));
        let places = tags.filter_map(|tag| match tag.platform? {
            same if same == platform => Some(format!("{same} from version {} on", tag.min_os?)),
            other => Some(other.to_string()),
        });
        Some((name, version, places.collect::<std::collections::BTreeSet<_>>()))
    });
    let Some((name, version, places)) = lacking else {
        return Error::new(format!("uv found no solution{details}"))
            .hint("correct or loosen the requirements that it names");
    };
    let elsewhere = if places.is_empty() {
        "no platform of mlstore's".into()
    } else {
        Vec::from_iter(places).join(", ")
    };
    let problem =
        format!("{name} {version} has no wheel for {platform}; it has one for {elsewhere}");
    Error::new(problem + &details).hint(format!(
        "ask for another version, or name a stand-in under `[python.replace.{platform}]`: \
         `{name} = \"OTHER==VERSION\"`"
    ))
}
