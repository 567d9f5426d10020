//! Where a distribution that no index has came from, as `direct_url.json` says it (PEP 610).

use std::path::Path;

use serde_json::json;

use crate::model::{PinOrigin, PythonPin};
use crate::paths::without_dots;

/// With no `project`, nothing is said of a folder: an image has none of this machine's.
pub fn direct_url(pin: &PythonPin, project: Option<&Path>) -> Option<String> {
    let archive = json!({ "hashes": { "sha256": pin.sha256 } });
    let description = match &pin.origin {
        PinOrigin::Address(url) => json!({ "url": url, "archive_info": archive }),
        PinOrigin::Git(git) => {
            let mut all =
                json!({ "url": git.url, "vcs_info": { "vcs": "git", "commit_id": git.commit } });
            if git.reference != "HEAD" {
                all["vcs_info"]["requested_revision"] = git.reference.as_str().into();
            }
            if git.folder != "." {
                all["subdirectory"] = git.folder.as_str().into();
            }
            all
        }
        PinOrigin::Folder { path, editable } => {
            let url = url::Url::from_file_path(without_dots(&project?.join(path))).ok()?;
            match pin.is_wheel() {
                true => json!({ "url": url.as_str(), "archive_info": {} }),
                false => json!({ "url": url.as_str(), "dir_info": { "editable": editable } }),
            }
        }
        _ => return None,
    };
    Some(description.to_string())
}
