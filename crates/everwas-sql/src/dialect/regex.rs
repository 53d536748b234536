//! The regular expressions of RE2, which DuckDB uses, and of Java, as DataFusion's.

use arrow::array::StringArray;
use arrow::compute::regexp_is_match_scalar;
use everwas_rules::dialect::Dialect;

/// What is refused, and a hint.
pub(super) type Refusal = (String, &'static str);

/// Java's `$` in a pattern whose matches are used. No pattern here can stop before a last line break
/// as that does, so the kernel `_spark_ended` looks for this, and refuses such text.
pub(super) const JAVA_END: &str = "(?:$)";

/// Translates a pattern of the dialect. `purpose` is the kind of parameter that takes it:
///
/// - Every match of a `separator` is used, and the engines disagree on where the empty ones are.
/// - A pattern that is `sought` is only tested, so it does not matter how much text it matches.
pub(super) fn translate(dialect: Dialect, pattern: &str, purpose: &str) -> Result<String, Refusal> {
    let is_java = dialect == Dialect::Spark;
    let refuse = |why: &str, hint| Err((format!("the pattern `{pattern}`, which {why},"), hint));
    let mut out = String::new();
    let mut classes = 0;
    let mut chars = pattern.chars().peekable();
    let dot_is_all = pattern.split("(?").skip(1).any(|rest| {
        rest.chars()
            .take_while(char::is_ascii_lowercase)
            .any(|flag| flag == 's')
    });
    let mut is_repetition = false;
    while let Some(next) = chars.next() {
        let follows_repetition =
            std::mem::replace(&mut is_repetition, classes == 0 && "*+?}".contains(next));
        match next {
            '\\' => match chars.next() {
                // In RE2 and in Java, these classes hold only ASCII.
                Some(class @ ('d' | 'D' | 'w' | 'W' | 's' | 'S')) => {
                    let members = match class.to_ascii_lowercase() {
                        'd' => "0-9",
                        'w' => "0-9A-Za-z_",
                        _ if is_java => r" \t\n\x0B\f\r",
                        _ => r" \t\n\f\r",
                    };
                    out.extend([
                        "[",
                        if class.is_uppercase() { "^" } else { "" },
                        members,
                        "]",
                    ]);
                }
                Some('b') => out.push_str(r"(?-u:\b)"),
                Some(sign @ ('<' | '>')) => out.push(sign),
                Some('p' | 'P') if is_java => {
                    return refuse("has `\\p`", "list the characters in `[ ]`");
                }
                Some(name @ ('p' | 'P' | 'x')) if chars.peek() == Some(&'{') => {
                    out.extend(
                        ['\\', name]
                            .into_iter()
                            .chain(chars.by_ref().take_while(|c| *c != '}'))
                            .chain(['}']),
                    );
                }
                other => out.extend(['\\'].into_iter().chain(other)),
            },
            '[' if classes > 0 && chars.peek() == Some(&':') => {
                if is_java {
                    return refuse("has `[:`", "list the characters in `[ ]`");
                }
                out.extend(
                    ['[']
                        .into_iter()
                        .chain(chars.by_ref().take_while(|c| *c != ']'))
                        .chain([']']),
                );
            }
            '[' | '&' if classes > 0 && !is_java => out.extend(['\\', next]),
            '~' if classes > 0 => out.push_str(r"\~"),
            '[' => {
                classes += 1;
                out.push('[');
                out.extend(chars.next_if_eq(&'^'));
                out.extend(chars.next_if_eq(&']'));
            }
            ']' if classes > 0 => {
                classes -= 1;
                out.push(']');
            }
            // Java's `$` also matches before a last line break.
            '$' if is_java && classes == 0 && purpose == "sought" => out.push_str(r"(?:\r?\n?$)"),
            '$' if is_java && classes == 0 => out.push_str(JAVA_END),
            '+' if follows_repetition => {
                return refuse("has a possessive `+`", "leave that `+` out");
            }
            '.' if is_java && classes == 0 && !dot_is_all => {
                out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]");
            }
            other => out.push(other),
        }
    }
    match regexp_is_match_scalar(&StringArray::from(vec![""]), &out, None) {
        Err(_) => refuse(
            "is not valid or looks around or back",
            "write it without `(?=`, `(?!`, `(?<=`, `\\1` and `\\Q`",
        ),
        Ok(found) if purpose == "separator" && found.value(0) => {
            refuse("can match nothing at all", "use `+` in the place of `*`")
        }
        Ok(_) => Ok(out),
    }
}

/// The text that replaces a match. DuckDB writes a group as `\1`, and Spark as `$1`.
pub(super) fn replacement(dialect: Dialect, text: &str) -> Result<String, Refusal> {
    let is_java = dialect == Dialect::Spark;
    let mut out = String::new();
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        let names_group = next == if is_java { '$' } else { '\\' };
        let plain = match chars.next_if(|after| names_group && after.is_ascii_digit()) {
            Some(group) => {
                out.extend(['$', '{', group, '}']);
                continue;
            }
            None if next == '\\' => chars.next().filter(|_| is_java),
            None => Some(next).filter(|_| !names_group),
        };
        match plain {
            Some('$') => out.push_str("$$"),
            Some(plain) if plain != '\\' => out.push(plain),
            _ => {
                return Err((
                    format!("the replacement `{text}`"),
                    "put in a plain mark, and then use `replace`",
                ));
            }
        }
    }
    Ok(out)
}
