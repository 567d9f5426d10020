//! Finding S3 credentials where AWS's own tools keep them.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use object_store::aws::AmazonS3Builder;
use url::Url;

use crate::error::{Context, Result, bail};
use crate::settings::{self, variable};

pub fn configure(url: &Url) -> Result<AmazonS3Builder> {
    let option = |name: &str| {
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let name = option("profile").or_else(|| variable("AWS_PROFILE"));
    let mut profile = read_profile(name.as_deref().unwrap_or("default"));
    if let Some(name) = name.as_ref().filter(|_| profile.is_empty()) {
        bail!("there is no AWS profile `{name}`"; "check `AWS_PROFILE` and `~/.aws/config`");
    }
    let mut builder =
        AmazonS3Builder::from_env().with_bucket_name(url.host_str().unwrap_or_default());
    let region =
        option("region").or_else(|| variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")));
    if let Some(region) = region.or(profile.remove("region")) {
        builder = builder.with_region(region);
    }
    let endpoint = option("endpoint")
        .or_else(|| variable("AWS_ENDPOINT_URL_S3").or(variable("AWS_ENDPOINT_URL")));
    if let Some(endpoint) = endpoint.or(profile.remove("endpoint_url")) {
        builder = builder.with_endpoint(endpoint);
    }
    let has = |name: &str| variable(name).is_some();
    let is_delegated = has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN");
    if has("AWS_ACCESS_KEY_ID") && option("profile").is_none() || is_delegated {
        return Ok(builder);
    }
    if ["sso_session", "sso_start_url", "role_arn", "credential_process"]
        .iter()
        .any(|key| profile.contains_key(*key))
    {
        profile = ask_aws(name.as_deref().unwrap_or("default"))?;
    }
    Ok(match (profile.remove("aws_access_key_id"), profile.remove("aws_secret_access_key")) {
        (Some(id), Some(secret)) => {
            let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            profile
                .remove("aws_session_token")
                .into_iter()
                .fold(builder, AmazonS3Builder::with_token)
        }
        // Left without credentials, the client would ask the instance's metadata address.
        _ => builder.with_skip_signature(settings::switch("MLSTORE_S3_METADATA")? != Some(true)),
    })
}

fn read_profile(name: &str) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for (setting, file) in
        [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")]
    {
        let path = settings::path(setting).or_else(|| Some(settings::user_home()?.join(file)));
        let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let mut is_ours = false;
        for line in text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with(['#', ';']))
        {
            match (line.strip_prefix('['), line.split_once('=')) {
                (Some(title), _) => {
                    is_ours = title
                        .split(']')
                        .next()
                        .map(|title| title.trim_start_matches("profile ").trim())
                        == Some(name)
                }
                (_, Some((key, value))) if is_ours => {
                    drop(values.insert(key.trim().to_lowercase(), value.trim().into()))
                }
                _ => {}
            }
        }
    }
    values
}

/// Single sign-on and roles are left to the `aws` program.
fn ask_aws(profile: &str) -> Result<BTreeMap<String, String>> {
    let mut command = Command::new("aws");
    command.args([
        "configure",
        "export-credentials",
        "--format",
        "env-no-export",
        &format!("--profile={profile}"),
    ]);
    let output = command
        .stdin(Stdio::null())
        .output()
        .context(|| format!("the profile `{profile}` needs the `aws` program"))?;
    if !output.status.success() {
        bail!("`aws` gave no credentials: {}", String::from_utf8_lossy(&output.stderr).trim(); "run `aws sso login`");
    }
    let text = String::from_utf8(output.stdout)?;
    Ok(text
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.to_lowercase(), value.into()))
        .collect())
}
