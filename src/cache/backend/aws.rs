//! Finding S3 credentials where AWS's own tools keep them.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use url::Url;

use crate::error::{Result, WithContext, bail};
use crate::ini;
use crate::net::Redacted;
use crate::settings::{self, variable};
use crate::text::Text;

type Profile = BTreeMap<String, String>;

/// An option of an `s3:` address. An empty one counts as unset, as an empty variable does.
pub fn option(url: &Url, name: &str) -> Option<String> {
    let (_, value) = url.query_pairs().find(|(key, value)| key == name && !value.is_empty())?;
    Some(value.into_owned())
}

/// The address's options come first, then the variables, then the profile.
pub fn configure(url: &Url, is_anonymous: bool) -> Result<AmazonS3Builder> {
    let in_address = option(url, "profile").filter(|_| !is_anonymous);
    let name = in_address.clone().or_else(|| variable("AWS_PROFILE"));
    let profile = read_profile(name.as_deref().unwrap_or("default"))?;
    if let Some(name) = name.as_ref().filter(|_| profile.is_empty()) {
        bail!("there is no AWS profile `{name}`"; "check `AWS_PROFILE` and `~/.aws/config`");
    }
    let builder = locate(url, &profile)?;
    if is_anonymous {
        let builder = with_variables(builder, |key| *key == Key::VirtualHostedStyleRequest);
        return Ok(builder.with_skip_signature(true));
    }
    let builder = with_variables(builder, |key| !is_identity(key) && !is_location(key));
    let has = |name: &str| variable(name).is_some();
    let is_delegated = has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN");
    if in_address.is_none() && (has("AWS_ACCESS_KEY_ID") || is_delegated) {
        return Ok(with_variables(builder, is_identity));
    }
    let is_left_to_aws = ["sso_session", "sso_start_url", "role_arn", "credential_process"]
        .iter()
        .any(|key| profile.contains_key(*key));
    let mut keys =
        if is_left_to_aws { ask_aws(name.as_deref().unwrap_or("default"))? } else { profile };
    let (Some(id), Some(secret)) =
        (keys.remove("aws_access_key_id"), keys.remove("aws_secret_access_key"))
    else {
        return with_machine_identity(builder);
    };
    let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    Ok(keys.remove("aws_session_token").into_iter().fold(builder, AmazonS3Builder::with_token))
}

fn locate(url: &Url, profile: &Profile) -> Result<AmazonS3Builder> {
    let setting = |in_address: &str, variables: [&str; 2], in_profile: &str| {
        option(url, in_address)
            .or_else(|| variables.into_iter().find_map(variable))
            .or_else(|| profile.get(in_profile).filter(|value| !value.is_empty()).cloned())
    };
    let mut builder = AmazonS3Builder::new().with_bucket_name(url.host_str().unwrap_or_default());
    if let Some(region) = setting("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], "region") {
        // It becomes part of a host's name, so it could lead a login to any other host.
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            bail!("`{region}` is no region"; "write one such as `eu-west-1`");
        }
        builder = builder.with_region(region);
    }
    let endpoint = setting("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url");
    if let Some(endpoint) = endpoint.or_else(|| variable("AWS_ENDPOINT")) {
        if !Url::parse(&endpoint).is_ok_and(|url| url.has_host()) {
            bail!("`{}` is no endpoint", Redacted::new(endpoint); "write `https://HOST`");
        }
        builder = builder.with_endpoint(endpoint);
    }
    Ok(builder)
}

/// The credentials of a container, or of the instance if the user has asked for those.
fn with_machine_identity(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let has = |name: &str| variable(&format!("AWS_CONTAINER_{name}")).is_some();
    if has("CREDENTIALS_RELATIVE_URI")
        || has("CREDENTIALS_FULL_URI") && has("AUTHORIZATION_TOKEN_FILE")
    {
        return Ok(with_variables(builder, is_of_container));
    } else if has("CREDENTIALS_FULL_URI") {
        bail!(
            "`AWS_CONTAINER_CREDENTIALS_FULL_URI` is set without a token file";
            "put the token in a file, and name that in `AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE`"
        );
    }
    // Left without credentials, the client would ask the instance's metadata address.
    Ok(builder.with_skip_signature(settings::switch("MLSTORE_S3_METADATA")? != Some(true)))
}

/// Adds the `AWS_` variables that are wanted and not empty.
fn with_variables(builder: AmazonS3Builder, is_wanted: fn(&Key) -> bool) -> AmazonS3Builder {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let pairs = names
        .filter(|name| name.starts_with("AWS_"))
        .filter_map(|name| Some((name.to_lowercase().parse().ok()?, variable(&name)?)));
    pairs
        .filter(|(key, _)| is_wanted(key))
        .fold(builder, |builder, (key, value)| builder.with_config(key, value))
}

fn is_location(key: &Key) -> bool {
    matches!(key, Key::Bucket | Key::Region | Key::DefaultRegion | Key::Endpoint | Key::S3Endpoint)
}

fn is_identity(key: &Key) -> bool {
    matches!(key, Key::AccessKeyId | Key::SecretAccessKey | Key::Token)
        || matches!(key, Key::WebIdentityTokenFile | Key::RoleArn)
        || is_of_container(key)
}

fn is_of_container(key: &Key) -> bool {
    matches!(
        key,
        Key::ContainerCredentialsRelativeUri
            | Key::ContainerCredentialsFullUri
            | Key::ContainerAuthorizationTokenFile
    )
}

fn read_profile(name: &str) -> Result<Profile> {
    let mut values = BTreeMap::new();
    for (setting, file) in
        [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")]
    {
        let path = settings::path(setting).or_else(|| Some(settings::user_home()?.join(file)));
        let Some(text) = path.and_then(|path| Text::read(&path).ok()) else { continue };
        let all = ini::parse(&text.content).context(|| format!("cannot read `{}`", text.name))?;
        for ((section, key), value) in all {
            if section.trim_start_matches("profile ").trim() == name {
                values.insert(key.replace('-', "_"), value);
            }
        }
    }
    Ok(values)
}

/// Single sign-on and roles are left to the `aws` program.
fn ask_aws(profile: &str) -> Result<Profile> {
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
        bail!(
            "`aws` gave no credentials: {}", String::from_utf8_lossy(&output.stderr).trim();
            "run `aws sso login`"
        );
    }
    let text = String::from_utf8(output.stdout)?;
    Ok(text
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.to_lowercase(), value.into()))
        .collect())
}
