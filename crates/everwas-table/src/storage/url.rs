//! A path or a URL, as the settings give it.

use std::path::{Component, Path, PathBuf};

use everwas_core::error::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use super::cloud::Provider;

/// Where a table or a source is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorageUrl {
    /// An absolute path.
    Local(PathBuf),
    /// A bucket and a key in an object store.
    Remote(Url),
    /// A base and an overlay. Writes go to the overlay, and reads see both.
    Overlaid(Box<Self>, Box<Self>),
}

impl StorageUrl {
    /// Reads a setting's text. A path is relative to `root`. In a URL, all that follows the bucket
    /// is a key, as it is written.
    ///
    /// Errors start with `setting`. They never quote the text, which may hold a secret.
    pub fn parse(root: &Path, text: &Path, setting: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.to_str().and_then(|text| text.split_once("://")) else {
            return Ok(Self::Local(root.join(text)));
        };
        if Provider::of(scheme).is_none() {
            return Err(Error::project(format!(
                "{setting} is a kind of URL that everwas does not know"
            ))
            .with_hint(
                "give a local path, or a URL that starts with `s3://`, `gs://`, `az://` or \
                 `abfss://`",
            ));
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(':') || rest.contains('?') {
            return Err(
                Error::project(format!("{setting} has a password, a port or a `?` in it"))
                    .with_hint(
                        "give only the bucket and the key; credentials and the endpoint come from \
                         environment variables",
                    ),
            );
        }
        let parts: Vec<_> = key.split('/').filter(|part| !part.is_empty()).collect();
        let is_plain =
            |part: &&str| !matches!(*part, "." | "..") && !part.contains(char::is_control);
        match Url::parse(&format!("{scheme}://{bucket}/")) {
            Ok(url) if url.has_host() && url.fragment().is_none() && parts.iter().all(is_plain) => {
                Ok(parts
                    .into_iter()
                    .fold(Self::Remote(url), |location, part| location.join(part)))
            }
            _ => Err(
                Error::project(format!("{setting} is not a bucket and a key"))
                    .with_hint("write it as `s3://bucket/folder`"),
            ),
        }
    }

    /// The file or folder of this name inside it.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote(url) => {
                let mut url = url.clone();
                if let Ok(mut parts) = url.path_segments_mut() {
                    parts.pop_if_empty().push(name);
                }
                Self::Remote(url)
            }
            Self::Overlaid(base, changes) => {
                Self::Overlaid(Box::new(base.join(name)), changes.clone())
            }
        }
    }

    pub(super) fn local(&self) -> Option<PathBuf> {
        if let Self::Local(path) = self {
            Some(path.clone())
        } else {
            None
        }
    }

    /// The URL by which Spark knows it. Hadoop takes the path as it is written, with no
    /// percent-encoding.
    pub fn for_spark(&self) -> String {
        match self {
            Self::Local(path) => format!("file:{}", resolve(path).display()),
            Self::Remote(_) => self.label(Path::new("")),
            Self::Overlaid(base, _) => base.for_spark(),
        }
    }

    /// What messages call it: relative to `root` where it is under it, and spelt the same on every
    /// system.
    pub fn label(&self, root: &Path) -> String {
        match self {
            Self::Local(path) => match path.strip_prefix(root) {
                Ok(inside) => inside
                    .iter()
                    .map(|part| part.to_string_lossy())
                    .collect::<Vec<_>>()
                    .join("/"),
                Err(_) => path.display().to_string(),
            },
            Self::Remote(url) => percent_decode_str(url.as_str().trim_end_matches('/'))
                .decode_utf8_lossy()
                .into(),
            Self::Overlaid(base, _) => base.label(root),
        }
    }
}

/// `path` without links and without `..`, which an object store's paths cannot hold. Its end need
/// not exist.
pub(super) fn resolve(path: &Path) -> PathBuf {
    if let Ok(whole) = path.canonicalize() {
        return whole;
    }
    let mut resolved = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<StorageUrl> {
        StorageUrl::parse(Path::new("/project"), Path::new(text), "`warehouse`")
    }

    #[test]
    fn a_key_is_taken_as_it_is_written() {
        let location = parse("s3://lake/50% off/#1/").unwrap().join("销售");
        assert_eq!(location.label(Path::new("/")), "s3://lake/50% off/#1/销售");
        assert!(matches!(
            parse("abfss://box@account.dfs.core.windows.net/a"),
            Ok(StorageUrl::Remote(_))
        ));
        assert_eq!(
            parse("a/b").unwrap(),
            StorageUrl::Local("/project/a/b".into())
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for text in [
            "s3://me:hunter2@lake/a",
            "s3://me:hun/ter2@lake",
            "az://a/b?sig=hunter2",
            "ftp://hunter2",
        ] {
            let error = parse(text).unwrap_err();
            assert!(
                error.message().starts_with("`warehouse`")
                    && !format!("{error:?}").contains("ter2"),
                "{error}"
            );
        }
        assert!(parse("s3:///a").is_err() && parse("s3://lake/a/../b").is_err());
    }
}
