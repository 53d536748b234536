//! The URL of a Spark Connect server, and the credentials that go with it.

use std::collections::BTreeMap;
use std::fmt;

use everwas_core::error::{Error, Result};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::{Host, Url};

const DEFAULT_PORT: u16 = 15002;
const CLUSTER_HEADER: &str = "x-databricks-cluster-id";
const SESSION_HEADER: &str = "x-databricks-session-id";
const DATABRICKS_DOMAINS: [&str; 4] = [
    ".databricks.com",
    ".azuredatabricks.net",
    ".databricks.us",
    ".databricks.azure.cn",
];
const EXAMPLE: &str = "write it as `sc://host:15002`, or `embedded` for this machine";

/// The engine that a setting names. Its text may hold a token, so it is never shown.
#[derive(Clone, Deserialize)]
#[serde(from = "String")]
pub struct EngineSetting {
    text: String,
    /// What messages call the setting.
    name: String,
}

impl From<String> for EngineSetting {
    fn from(text: String) -> Self {
        Self::new(text, "`engine` in `everwas.toml`")
    }
}

impl fmt::Debug for EngineSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Where a Spark Connect server is, and what to send with each call. It holds a token, so it has no
/// `Debug`.
pub struct Server {
    /// `host:port`.
    pub(crate) authority: String,
    pub(crate) uses_tls: bool,
    pub(crate) token: Option<String>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) user_id: String,
    pub(crate) session_id: String,
}

impl Server {
    pub(crate) fn is_databricks(&self) -> bool {
        self.headers.contains_key(CLUSTER_HEADER) || self.headers.contains_key(SESSION_HEADER)
    }
}

impl EngineSetting {
    /// A setting with this text, which messages call `name`.
    pub fn new(text: String, name: &str) -> Self {
        Self {
            text,
            name: name.to_owned(),
        }
    }

    /// A setting that a caller gave, as with `--engine`.
    pub fn given(text: &str) -> Self {
        Self::new(text.to_owned(), "the engine that was given")
    }

    fn is_embedded(&self) -> bool {
        self.text.trim() == "embedded"
    }

    /// The server that it names, with credentials from the environment. `None` for the embedded
    /// engine.
    pub fn server(&self) -> Result<Option<Server>> {
        if self.is_embedded() {
            return Ok(None);
        }
        let variable = |name: &str| {
            let value = std::env::var(name).ok()?.trim().to_owned();
            if value.is_empty() { None } else { Some(value) }
        };
        self.parse(&variable).map(Some)
    }

    fn wrong(&self, what: impl fmt::Display, hint: &str) -> Error {
        Error::project(format!("{} {what}", self.name)).with_hint(hint)
    }

    /// `variable` looks up an environment variable.
    fn parse(&self, variable: &dyn Fn(&str) -> Option<String>) -> Result<Server> {
        let (start, parameters) = self
            .text
            .trim()
            .split_once(';')
            .unwrap_or((self.text.trim(), ""));
        let (host, port) = self.host_and_port(start)?;
        let mut headers = self.parameters(parameters)?;
        let mut flag = |name: &str| {
            let value = headers
                .remove(name)
                .map(|value| value.to_lowercase().parse::<bool>())
                .transpose();
            value.map_err(|_| {
                self.wrong(
                    format_args!("has a `{name}` that is not true or false"),
                    "correct it",
                )
            })
        };
        let use_ssl = flag("use_ssl")?;
        let serverless = flag("serverless")?;
        let token = headers.remove("token");
        let user_id = headers.remove("user_id");
        // A misspelt `use_ssl` or `token` must not go out as a header.
        if headers.keys().any(|name| !name.starts_with("x-")) {
            let hint = "the parameters are `use_ssl`, `token`, `user_id`, `serverless`, and \
                        headers that start with `x-`";
            return Err(self.wrong("has an unknown parameter", hint));
        }

        let session_id = uuid::Uuid::new_v4().to_string();
        let is_loopback = match &host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let is_databricks = DATABRICKS_DOMAINS
            .iter()
            .any(|domain| host.to_string().ends_with(domain))
            || serverless == Some(true)
            || headers.keys().any(|name| name.starts_with("x-databricks-"));
        if is_databricks {
            self.choose_compute(
                serverless == Some(true),
                &session_id,
                &mut headers,
                variable,
            )?;
        }
        let mut token = token.or_else(|| variable("EVERWAS_ENGINE_TOKEN"));
        // Databricks' token must go to no other server.
        if is_databricks && token.is_none() {
            token = variable("DATABRICKS_TOKEN");
        }
        if is_databricks && token.is_none() {
            return Err(self.wrong(
                "names Databricks, which needs a token",
                "set `DATABRICKS_TOKEN`",
            ));
        }
        let needs_tls = token.is_some() && !is_loopback;
        if needs_tls && use_ssl == Some(false) {
            return Err(self.wrong("would send a token without TLS", "remove `use_ssl=false`"));
        }
        let port = port.unwrap_or(if is_databricks { 443 } else { DEFAULT_PORT });
        let authority = format!("{host}:{port}");
        let uses_tls = use_ssl.unwrap_or(needs_tls);
        Ok(Server {
            authority,
            uses_tls,
            token,
            headers,
            user_id: user_id.unwrap_or_else(|| "everwas".into()),
            session_id,
        })
    }

    /// Reads `sc://host:port`. The parser's error is not kept as a cause, as the text may hold a
    /// token.
    fn host_and_port(&self, start: &str) -> Result<(Host, Option<u16>)> {
        let is_bare = |url: &Url| {
            url.username().is_empty()
                && url.password().is_none()
                && url.query().or(url.fragment()).is_none()
        };
        let url = Url::parse(start)
            .ok()
            .filter(|url| url.scheme() == "sc" && matches!(url.path(), "" | "/"));
        url.filter(is_bare)
            .and_then(|url| Some((Host::parse(url.host_str()?).ok()?, url.port())))
            .ok_or_else(|| self.wrong("is not the URL of a Spark Connect server", EXAMPLE))
    }

    /// Reads `name=value;name=value`. Names come in lower case, and values decoded.
    fn parameters(&self, parameters: &str) -> Result<BTreeMap<String, String>> {
        let mut headers = BTreeMap::new();
        for parameter in parameters
            .split(';')
            .filter(|parameter| !parameter.is_empty())
        {
            let (name, value) = parameter.split_once('=').ok_or_else(|| {
                self.wrong(
                    "has a parameter with no value",
                    "write each as `;name=value`",
                )
            })?;
            headers.insert(
                name.to_lowercase(),
                percent_decode_str(value).decode_utf8_lossy().into_owned(),
            );
        }
        Ok(headers)
    }

    /// Databricks routes a request by a cluster's id or, to serverless compute, by the session's.
    fn choose_compute(
        &self,
        is_serverless: bool,
        session_id: &str,
        headers: &mut BTreeMap<String, String>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<()> {
        let hint = "add either `;x-databricks-cluster-id=ID` or `;serverless=true` to the URL";
        let (name, value) = match (is_serverless, headers.contains_key(CLUSTER_HEADER)) {
            (true, true) => {
                return Err(self.wrong("names both a cluster and serverless compute", hint));
            }
            (true, false) => (SESSION_HEADER, session_id.to_owned()),
            (false, has_cluster) if has_cluster || headers.contains_key(SESSION_HEADER) => {
                return Ok(());
            }
            _ => match (
                variable("DATABRICKS_CLUSTER_ID"),
                variable("DATABRICKS_SERVERLESS_COMPUTE_ID"),
            ) {
                (Some(id), None) => (CLUSTER_HEADER, id),
                (None, Some(_)) => (SESSION_HEADER, session_id.to_owned()),
                _ => {
                    return Err(self.wrong("does not say which compute of Databricks to use", hint));
                }
            },
        };
        headers.insert(name.to_owned(), value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, environment: &[(&str, &str)]) -> Result<Server> {
        let variable = |name: &str| {
            environment
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, it)| (*it).into())
        };
        EngineSetting::from(text.to_owned()).parse(&variable)
    }

    #[test]
    fn a_token_goes_only_where_it_is_meant_and_only_over_tls() {
        let environment = [
            ("DATABRICKS_TOKEN", "hunter2"),
            ("DATABRICKS_CLUSTER_ID", "c-1"),
        ];
        let plain = parse("sc://spark.example", &environment).unwrap();
        assert_eq!(
            (plain.authority.as_str(), plain.uses_tls, plain.token),
            ("spark.example:15002", false, None)
        );
        assert!(plain.headers.is_empty());

        let cloud = parse("sc://a.cloud.databricks.com", &environment).unwrap();
        assert_eq!(
            (cloud.authority.as_str(), cloud.uses_tls),
            ("a.cloud.databricks.com:443", true)
        );
        assert_eq!(
            (
                cloud.token.unwrap().as_str(),
                cloud.headers[CLUSTER_HEADER].as_str()
            ),
            ("hunter2", "c-1")
        );
        assert!(
            parse("sc://spark.example/;token=hunter2", &[])
                .unwrap()
                .uses_tls
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for text in [
            "",
            "hunter2",
            "spark://hunter2:7077",
            "sc://me:hunter2@host",
            "sc://host:hunter2",
            "sc://host/hunter2",
            "sc://host?token=hunter2",
            "sc://host/;hunter2",
            "sc://host/;tokn=hunter2",
            "sc://host/;use_ssl=hunter2",
            "sc://host/;use_ssl=false;token=hunter2",
            "sc://a.azuredatabricks.net/;token=hunter2",
            "sc://host/;serverless=true",
        ] {
            let error = parse(text, &[]).err().unwrap();
            assert!(
                error.message().starts_with("`engine`")
                    && !format!("{error:?}").contains("hunter2"),
                "{text}"
            );
        }
    }
}
