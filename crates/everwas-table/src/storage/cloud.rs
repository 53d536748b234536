//! Clients for object stores, set up by each provider's usual environment variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use tokio::runtime::Handle;
use url::{Position, Url};

use super::aws_profile::Profile;

/// The client's default of 30 seconds covers a whole request, which is too little for a large file.
const REQUEST_TIMEOUT: &str = "30m";

/// The kind of object store, which a URL's scheme tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Provider {
    S3,
    Azure,
    Google,
}

impl Provider {
    pub(super) fn of(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::S3),
            "az" | "abfs" | "abfss" => Some(Self::Azure),
            "gs" => Some(Self::Google),
            _ => None,
        }
    }

    /// What the names of its environment variables start with, in lower case.
    fn prefix(self) -> &'static str {
        match self {
            Self::S3 => "aws_",
            Self::Azure => "azure_",
            Self::Google => "google_",
        }
    }

    /// The client's options, from the names and values of the environment.
    fn options(
        self,
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<BTreeMap<String, String>> {
        let named = environment.map(|(name, value)| (name.to_ascii_lowercase(), value));
        // App Service announces its managed identity under a name of its own.
        let is_ours = |name: &str| {
            name.starts_with(self.prefix()) || (self == Self::Azure && name == "identity_endpoint")
        };
        let mut options: BTreeMap<_, _> = named
            .filter(|(name, value)| is_ours(name) && !value.is_empty())
            .collect();
        options
            .entry(format!("{}timeout", self.prefix()))
            .or_insert_with(|| REQUEST_TIMEOUT.to_owned());
        if self == Self::S3 {
            check_s3_options(&mut options)?;
        }
        Ok(options)
    }
}

/// Refuses options that the S3 client would mishandle, and sets up a custom endpoint.
fn check_s3_options(options: &mut BTreeMap<String, String>) -> Result<()> {
    // The client panics on a value that cannot go into a request's header, such as one with a
    // stray line break.
    if let Some((name, _)) = options
        .iter()
        .find(|(_, value)| value.contains(char::is_control))
    {
        return Err(Error::project(format!(
            "`{}` holds a line break or another control character",
            name.to_uppercase()
        ))
        .with_hint("set it again, without that character"));
    }
    let names = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"];
    if let Some((name, endpoint)) = names
        .iter()
        .find_map(|name| Some((name, options.get(*name)?)))
    {
        let is_server =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let url = Url::parse(endpoint).ok().filter(is_server).ok_or_else(|| {
            Error::project(format!(
                "`{}` is not the URL of a server",
                name.to_uppercase()
            ))
            .with_hint("write it as `https://host:port`, with no password in it")
        })?;
        options
            .entry("aws_allow_http".into())
            .or_insert_with(|| (url.scheme() == "http").to_string());
        // The client takes the same text as a URL and as a header, so it gets the tidy
        // spelling.
        options.insert(
            "aws_endpoint_url_s3".into(),
            url.as_str().trim_end_matches('/').into(),
        );
    }
    Ok(())
}

/// A client for the whole bucket of `url`. Nothing is sent to it yet.
pub(super) fn connect(url: &Url, runtime: &Handle) -> Result<Arc<dyn ObjectStore>> {
    let provider =
        Provider::of(url.scheme()).ok_or_else(|| Error::internal("a URL has an unknown scheme"))?;
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut options = provider.options(environment)?;
    let profile = options
        .get("aws_profile")
        .filter(|_| !options.contains_key("aws_access_key_id"));
    let client = if let Some(name) = profile {
        let profile = runtime.block_on(Profile::load(name))?;
        // The environment comes before the profile.
        let endpoints = ["aws_endpoint_url", "aws_endpoint"];
        let regions = ["aws_default_region", "aws_region"];
        for (names, value) in [(endpoints, &profile.endpoint), (regions, &profile.region)] {
            if !names.iter().any(|name| options.contains_key(*name)) {
                options.extend(value.clone().map(|value| (names[0].to_owned(), value)));
            }
        }
        check_s3_options(&mut options)?;
        let mut builder = AmazonS3Builder::new().with_url(url.as_str());
        for (name, value) in options {
            if let Ok(key) = name.parse() {
                builder = builder.with_config(key, value);
            }
        }
        let client = builder.with_credentials(Arc::new(profile)).build();
        client.map(|client| Box::new(client) as Box<dyn ObjectStore>)
    } else {
        object_store::parse_url_opts(url, options).map(|(client, _)| client)
    };
    // The error is not kept as a cause, as it can hold the value of an option, such as a key.
    let client = client.map_err(|error| {
        Error::project(format!(
            "cannot set up a client for `{}`: {error}",
            &url[..Position::BeforePath]
        ))
        .with_hint(format!(
            "check the `{}` environment variables",
            provider.prefix().to_uppercase()
        ))
    })?;
    Ok(client.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(environment: &[(&str, &str)]) -> Result<BTreeMap<String, String>> {
        Provider::S3.options(
            environment
                .iter()
                .map(|(name, value)| ((*name).to_owned(), (*value).to_owned())),
        )
    }

    #[test]
    fn plain_http_is_allowed_only_to_an_endpoint_that_asks_for_it() {
        assert_eq!(
            options(&[("AWS_ENDPOINT_URL", "http://127.0.0.1:1")]).unwrap()["aws_allow_http"],
            "true"
        );
        assert_eq!(
            options(&[("AWS_ENDPOINT_URL", "https://127.0.0.1:1")]).unwrap()["aws_allow_http"],
            "false"
        );
        assert_eq!(
            options(&[("TOKEN", "x")])
                .unwrap()
                .into_keys()
                .collect::<Vec<_>>(),
            ["aws_timeout"]
        );
    }

    #[test]
    fn a_bad_variable_is_named_but_not_quoted() {
        let variables = [
            ("AWS_SESSION_TOKEN", "hunter2\n"),
            ("AWS_ENDPOINT_URL", "hunter2:9000"),
            ("AWS_ENDPOINT", "https://me:hunter2@127.0.0.1"),
        ];
        for variable in variables {
            let error = format!("{:?}", options(&[variable]).unwrap_err());
            assert!(
                error.contains(variable.0) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
