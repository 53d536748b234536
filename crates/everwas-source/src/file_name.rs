//! The columns that a file's path gives.

use everwas_rules::names;
use percent_encoding::percent_decode_str;

/// The column that holds a file's path within its source.
pub const FILE_NAME: &str = "_file_name";

/// The column that holds the time in a file's name.
pub const FILE_TIME: &str = "_file_time";

/// The columns that the `k=v` folders of a relative path give.
pub(crate) fn folder_columns(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let decode = |text: &str| {
        percent_decode_str(text)
            .decode_utf8()
            .map_or_else(|_| text.to_owned(), String::from)
    };
    folders
        .split('/')
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, _)| !key.is_empty())
        .map(move |(key, value)| match value {
            "" | "__HIVE_DEFAULT_PARTITION__" => (decode(key), None),
            value => (decode(key), Some(decode(value))),
        })
}

/// The value that the innermost `k=v` folder of this name gives a column, unless that is NULL.
pub(crate) fn folder_value(path: &str, column: &str) -> Option<String> {
    let (_, value) = folder_columns(path)
        .filter(|(key, _)| names::same(key, column))
        .last()?;
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_give_columns() {
        let columns: Vec<_> =
            folder_columns("city=S%C3%A3o Paulo/x/n=__HIVE_DEFAULT_PARTITION__/a=b.csv").collect();
        assert_eq!(
            columns,
            [
                ("city".into(), Some("São Paulo".into())),
                ("n".into(), None)
            ]
        );
    }
}
