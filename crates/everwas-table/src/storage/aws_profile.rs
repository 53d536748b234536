//! The profile that `AWS_PROFILE` names, read by Amazon's own library. The S3 client knows none.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::profile::{ProfileFileCredentialsProvider, load};
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::EnvConfigFiles;
use aws_types::os_shim_internal::{Env, Fs};
use everwas_core::error::{Error, Result};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

/// Keys are fetched again this long before they expire.
const MARGIN: Duration = Duration::from_mins(5);

/// A profile's keys, whether it holds them or gets them from a role, SSO or a process.
#[derive(Debug)]
pub(super) struct Profile {
    name: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    provider: ProfileFileCredentialsProvider,
    keys: Mutex<Option<Credentials>>,
}

impl Profile {
    /// Reads the profile, and fetches its keys. No other source of keys is tried.
    pub(super) async fn load(name: &str) -> Result<Self> {
        // The library's errors are not shown, as they may quote a file or a process.
        let profiles = load(&Fs::real(), &Env::real(), &EnvConfigFiles::default(), None).await;
        let profile = profiles.as_ref().ok().and_then(|all| all.get_profile(name));
        let profile = profile.ok_or_else(|| {
            Error::project(format!("`AWS_PROFILE` is `{name}`, but no such profile can be read"))
                .with_hint("check `~/.aws/config` and `~/.aws/credentials`, as with `aws configure list-profiles`")
        })?;
        let region = profile.get("region").map(str::to_owned);
        let of_roles = Region::new(region.clone().unwrap_or_else(|| "us-east-1".into()));
        let config = ProviderConfig::without_region().with_region(Some(of_roles));
        let provider = ProfileFileCredentialsProvider::builder().configure(&config);
        let profile = Self {
            name: name.to_owned(),
            region,
            endpoint: profile.get("endpoint_url").map(str::to_owned),
            provider: provider.profile_name(name).build(),
            keys: Mutex::default(),
        };
        profile.keys().await?;
        Ok(profile)
    }

    async fn keys(&self) -> Result<Credentials> {
        let mut keys = self.keys.lock().await;
        let lasts = |it: &Credentials| {
            it.expiry()
                .is_none_or(|end| SystemTime::now() + MARGIN < end)
        };
        if let Some(keys) = keys.clone().filter(lasts) {
            return Ok(keys);
        }
        let fresh = self.provider.provide_credentials().await.ok();
        let is_sendable = |it: &Credentials| {
            let parts = [it.access_key_id(), it.session_token().unwrap_or_default()];
            !parts.iter().any(|part| part.contains(char::is_control))
        };
        let fresh = fresh.filter(is_sendable).ok_or_else(|| {
            Error::project(format!("the AWS profile `{}` gives no keys", self.name))
                .with_hint("`aws sts get-caller-identity` says why; for SSO, run `aws sso login`")
        })?;
        Ok(keys.insert(fresh).clone())
    }
}

#[async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self
            .keys()
            .await
            .map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: Box::new(error),
            })?;
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().into(),
            secret_key: keys.secret_access_key().into(),
            token: keys.session_token().map(Into::into),
        }))
    }
}
