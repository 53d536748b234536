//! Keeps passwords out of a driver's messages, which may quote any part of its URL.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// A parameter or an option holds a secret if its name has one of these in it.
const WORDS: [&str; 6] = ["pass", "pwd", "secret", "token", "key", "credential"];

/// The texts that no message may hold.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn of(url: Option<&str>, options: &BTreeMap<String, String>) -> Self {
        let url = url.unwrap_or_default();
        let mut found = vec![url];
        let address = url.split_once("://").map_or(url, |(_, rest)| rest);
        if let Some((user, _)) = address.rsplit_once('@')
            && let Some((_, password)) = user.split_once(':')
        {
            // A driver that cuts a password at one of these signs quotes the pieces.
            found.push(password);
            found.extend(password.split(['@', '/', '?', '#', '&', ':']));
        }
        let parameters = url.split(['?', '&', ';', ' ']);
        let parameters = parameters.filter_map(|it| it.split_once('='));
        let options = options.iter().map(|(name, it)| (&**name, &**it));
        for (name, value) in parameters.chain(options) {
            let name = name.to_lowercase();
            if name == "uri" || WORDS.iter().any(|word| name.contains(word)) {
                found.push(value.trim_matches(['\'', '"']));
            }
        }

        let decoded = |text: &&str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut secrets: Vec<_> = found.iter().map(decoded).collect();
        secrets.extend(found.into_iter().map(String::from));
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub(crate) fn hide(&self, message: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "***");
        self.0.iter().fold(message.to_owned(), hide)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_each_spelling_of_a_password() {
        for (url, message, shown) in [
            (
                "x://u:a%21b@h/d",
                "bad a%21b or a!b at h",
                "bad *** or *** at h",
            ),
            (
                "u:hunter@two@acct/db",
                "no host two@acct",
                "no host ***@acct",
            ),
            ("host=h Password='hunter'", "got hunter", "got ***"),
            (
                "x://h/?token=abc&n=1",
                "x://h/?token=abc&n=1: abc",
                "***: ***",
            ),
        ] {
            assert_eq!(
                Secrets::of(Some(url), &BTreeMap::new()).hide(message),
                shown
            );
        }
    }
}
