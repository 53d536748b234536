//! Connecting to Postgres. The URL holds a password, so no part of it is put in a message.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use everwas_core::error::{Error, OrBug, Result};
use percent_encoding::percent_decode_str;
use postgres::config::{Host, SslMode};
use postgres::{Client, Config, NoTls};
use postgres_secrets::PgPass;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;

/// `root` is the folder that a relative `sslrootcert` is under.
pub(super) fn connect(url: &str, root: &Path) -> Result<Client> {
    let (mut config, authority) = configure(url)?;
    if let (None, Ok(user)) = (config.get_user(), std::env::var("PGUSER")) {
        config.user(&user);
    }
    if config.get_password().is_none()
        && let Some(password) = stored_password(&config)?
    {
        config.password(password);
    }
    let client = match config.get_ssl_mode() {
        SslMode::Disable => config.connect(NoTls),
        _ => config.connect(tls(authority.map(|file| root.join(file)).as_deref())?),
    };
    client.map_err(|error| {
        // Only the text is kept, since the driver's error may hold parts of the URL.
        let cause = super::cause(&error);
        let hint = if cause.contains("TLS") {
            "add `sslrootcert=FILE` to the URL for a private certificate, or `sslmode=disable` to \
             do without TLS"
        } else if cause.contains("password") {
            "give the password in the URL or in `PGPASSWORD`, or check that `PGPASSFILE` or \
             `~/.pgpass` exists and has a line for this host, port, database and user"
        } else {
            "check the URL, and that the server is running"
        };
        Error::storage("connect to Postgres", cause).with_hint(hint)
    })
}

/// The password that `psql` would use: that in `PGPASSWORD`, or else in the password file.
fn stored_password(config: &Config) -> Result<Option<String>> {
    if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|it| !it.is_empty()) {
        return Ok(Some(password));
    }
    let (Some(path), Some(user)) = (PgPass::locate().filter(|it| it.exists()), config.get_user())
    else {
        return Ok(None);
    };
    // The cause is dropped, since it may quote a line.
    let file = PgPass::open(&path).map_err(|_| {
        Error::project(format!(
            "cannot read the password file `{}`",
            path.display()
        ))
        .with_hint("write each line as `host:port:database:user:password`")
    })?;
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name,
        _ => "localhost",
    };
    let query = file.query().hostname(host);
    let query = query
        .and_then(|it| it.port(config.get_ports().first().copied().unwrap_or(5432)))
        .and_then(|it| it.database(config.get_dbname().unwrap_or(user)))
        .and_then(|it| it.username(user));
    let found = query.ok().and_then(|it| it.find().ok()?);
    Ok(found.map(|it| it.password))
}

/// Fails for a parameter that the driver does not take, and names it unless it may be the end of
/// a password whose `?` or `&` was not encoded.
fn check_parameters(parameters: &[&str]) -> Result<()> {
    let mut before_password = parameters
        .iter()
        .take_while(|it| !it.starts_with("password="));
    let refused =
        before_password.find(|it| format!("postgres://h/?{it}").parse::<Config>().is_err());
    let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    match refused
        .and_then(|it| Some(it.split_once('=')?.0))
        .filter(is_word)
    {
        Some(name) if !parameters.iter().any(|it| it.contains('@')) => Err(Error::project(
            format!("the parameter `{name}` of the Postgres URL, or its value, is not supported"),
        )
        .with_hint("take it out of the URL")),
        _ => Ok(()),
    }
}

/// The settings in `url`, and the file of the certificate authority that it names.
fn configure(url: &str) -> Result<(Config, Option<String>)> {
    let invalid = || {
        Error::project("the Postgres URL is not valid").with_hint(
            "write it as `postgres://user:password@host:5432/database`, with special characters \
             %-encoded",
        )
    };
    if !super::Postgres::takes(url) {
        return Err(invalid());
    }
    // The driver leaves certificates to its caller, and refuses the parameters for them.
    let (base, parameters) = url.split_once('?').unwrap_or((url, ""));
    let mut mode = None;
    let mut authority = None;
    let mut others = Vec::new();
    for parameter in parameters
        .split('&')
        .filter(|parameter| !parameter.is_empty())
    {
        match parameter.split_once('=') {
            Some(("sslmode", "disable")) => mode = Some(SslMode::Disable),
            Some(("sslmode", "prefer")) => mode = Some(SslMode::Prefer),
            Some(("sslmode", "require" | "verify-ca" | "verify-full")) => {
                mode = Some(SslMode::Require);
            }
            Some(("sslrootcert", file)) => {
                authority = Some(percent_decode_str(file).decode_utf8_lossy().into_owned());
            }
            _ => others.push(parameter),
        }
    }
    check_parameters(&others)?;
    // The parser's error is dropped, since it quotes the URL.
    let mut config: Config = format!("{base}?{}", others.join("&"))
        .parse()
        .map_err(|_| invalid())?;
    let is_plain = authority.is_none() && stays_on_this_machine(&config);
    config.ssl_mode(mode.unwrap_or(if is_plain {
        SslMode::Disable
    } else {
        SslMode::Require
    }));
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(30));
    }
    if config.get_application_name().is_none() {
        config.application_name("everwas");
    }
    // A server that vanishes must fail the run, not hang it for the default two hours.
    config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_mins(1)));
    Ok((config, authority.filter(|file| file != "system")))
}

fn stays_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// TLS that checks the server's certificate and name, against `authority` or else the system's.
fn tls(authority: Option<&Path>) -> Result<MakeRustlsConnect> {
    let mut trusted = RootCertStore::empty();
    trusted.add_parsable_certificates(match authority {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| Error::storage("read the `sslrootcert` of the Postgres URL", error))?,
    });
    let builder = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let builder = builder.with_safe_default_protocol_versions().or_bug()?;
    Ok(MakeRustlsConnect::new(
        builder
            .with_root_certificates(trusted)
            .with_no_client_auth(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_unless_the_server_is_local() {
        for (url, mode) in [
            ("postgres://u@localhost/d", SslMode::Disable),
            (
                "postgres://u@[::1]:5433/d?connect_timeout=5",
                SslMode::Disable,
            ),
            (
                "postgres://u@localhost/d?sslrootcert=ca.pem",
                SslMode::Require,
            ),
            (
                "postgres://u@localhost/d?sslmode=verify-full",
                SslMode::Require,
            ),
            ("postgresql://u@db.example/d", SslMode::Require),
            ("postgres://u@localhost,db.example/d", SslMode::Require),
            (
                "postgres://u@localhost/d?hostaddr=192.0.2.1",
                SslMode::Require,
            ),
            (
                "postgres://u@db.example/d?sslmode=disable",
                SslMode::Disable,
            ),
        ] {
            assert_eq!(configure(url).unwrap().0.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_parameter_that_is_not_supported_is_named() {
        let error = configure("postgres://u@h/d?connect_timeout=5&sslcert=hunter2").unwrap_err();
        assert!(error.message().contains("`sslcert`") && !format!("{error:?}").contains("hunter2"));
        for url in [
            "postgres://u:a?hunter=b@h/d",
            "postgres://u@h/d?password=a&hunter=b",
        ] {
            assert!(
                !format!("{:?}", configure(url).err()).contains("hunter"),
                "{url}"
            );
        }
    }

    #[test]
    fn a_bad_url_is_not_repeated() {
        for url in [
            "host=h password=hunter2",
            "postgres://u@h/d?hunter2=1",
            "postgres://u:hunter2@h:port/d",
        ] {
            let error = configure(url).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{url}");
        }
    }
}
