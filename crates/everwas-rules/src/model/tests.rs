use super::*;
use crate::sql::{Position, SyntaxError};

fn parse(text: &str) -> Result<Model, SyntaxError> {
    Model::parse(text, None, &Defaults::default())
}

fn history(options: &str) -> History {
    let model = parse(&format!(
        "MODEL (name db.m, kind SCD_TYPE_2_BY_COLUMN ({options})); SELECT 1"
    ))
    .unwrap();
    model.kind.history().unwrap().clone()
}

fn texts(fragments: &[Fragment]) -> Vec<&str> {
    fragments
        .iter()
        .map(|fragment| fragment.text.as_str())
        .collect()
}

#[test]
fn a_key_is_a_column_an_expression_or_a_list() {
    for (written, parts) in [
        ("id", vec!["id"]),
        ("'Item id'", vec!["\"Item id\""]),
        ("(a, \"b c\",)", vec!["a", "\"b c\""]),
        (
            "[a, coalesce(b, 'it''s')]",
            vec!["a", "coalesce(b, 'it''s')"],
        ),
        ("(a) || (b)", vec!["(a) || (b)"]),
    ] {
        assert_eq!(
            texts(
                &history(&format!("unique_key {written}, columns *"))
                    .key
                    .parts
            ),
            parts
        );
    }
}

#[test]
fn a_star_may_stand_in_brackets() {
    for star in ["*", "[*]", "(*)", "'*'"] {
        assert!(matches!(
            history(&format!("unique_key id, columns {star}")).tracked,
            Tracked::All
        ));
    }
}

#[test]
fn defaults_follow_sqlmesh() {
    assert_eq!(
        parse("\u{feff}model (name DB.m); select 1")
            .unwrap()
            .kind
            .name()
            .as_str(),
        "VIEW"
    );
    let model =
        parse("MODEL (name db.m, kind SCD_TYPE_2 (unique_key id)); SELECT * FROM a.b").unwrap();
    assert_eq!(model.kind.name().as_str(), "SCD_TYPE_2_BY_TIME");
    assert_eq!(
        model
            .kind
            .history()
            .unwrap()
            .updated_at
            .as_ref()
            .unwrap()
            .text,
        "updated_at"
    );
    assert_eq!(model.reads, [TableName::from_dotted("a.b")].into());
}

/// A model file, the line and column of its mistake, and words of the message or the hint.
const MISTAKES: &[(&str, u64, u64, &str)] = &[
    ("SELECT 1", 1, 1, "expected `MODEL (`"),
    ("MODEL (name db.m,\n kind FULL (;", 2, 12, "never closed"),
    ("MODEL (name db.m)\nSELECT 1", 1, 18, "expected `;`"),
    ("MODEL (name db.m);", 1, 19, "no query"),
    (
        "MODEL (name db.m, kind FUL); SELECT 1",
        1,
        24,
        "did you mean `FULL`",
    ),
    ("MODEL (nmae db.m); SELECT 1", 1, 8, "did you mean `name`"),
    (
        "MODEL (name db.m kind FULL); SELECT 1",
        1,
        13,
        "comma missing",
    ),
    ("MODEL (name db.m, name db.n); SELECT 1", 1, 19, "twice"),
    (
        "MODEL (name db.\"../x\"); SELECT 1",
        1,
        13,
        "cannot be a model's name",
    ),
    (
        "MODEL (name db.m, kind SCD_TYPE_2); SELECT 1",
        1,
        24,
        "needs `unique_key`",
    ),
    (
        "MODEL (name db.m, kind SCD_TYPE_2 (uniquekey id)); SELECT 1",
        1,
        36,
        "did you mean `unique_key`",
    ),
    (
        "MODEL (name db.m, kind SCD_TYPE_2 (unique_key a, b)); SELECT 1",
        1,
        50,
        "in brackets",
    ),
    (
        "MODEL (name db.m, kind SCD_TYPE_2 (unique_key a, max_delete_fraction 40)); SELECT 1",
        1,
        70,
        "from 0 to 1",
    ),
    (
        "MODEL (name db.m, kind SCD_TYPE_2 (unique_key a, valid_to_name VALID_FROM)); SELECT 1",
        1,
        24,
        "rename one",
    ),
    (
        "MODEL (name db.m); SELECT @strat_ds",
        1,
        27,
        "did you mean `@start_ds`",
    ),
    (
        "MODEL (name db.m, dialect snowflake); SELECT 1",
        1,
        27,
        "the dialect `snowflake`",
    ),
    (
        "MODEL (name db.m, cron 'often'); SELECT 1",
        1,
        24,
        "such as '@daily'",
    ),
    (
        "MODEL (name db.m, columns (a INT, b)); SELECT 1",
        1,
        35,
        "has no type",
    ),
    (
        "MODEL (name db.m, kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '%d.%m.%Y'))); SELECT 1",
        1,
        63,
        "do not sort",
    ),
    (
        "MODEL (name db.m);\nJINJA_QUERY_BEGIN; SELECT 1; JINJA_END;",
        2,
        1,
        "Jinja",
    ),
    (
        "MODEL (name db.m); SELECT @EACH([1, 2, 3], x -> 'a\nb') +",
        2,
        5,
        "found the end",
    ),
    (
        "MODEL (name db.m, signals (ready())); SELECT 1",
        1,
        19,
        "does not support `signals`",
    ),
    (
        "-- 菜单\nMODEL (name db.菜单); SELECT a +* FROM t",
        2,
        31,
        "expected an expression",
    ),
];

#[test]
fn mistakes_have_a_place_and_a_next_step() {
    for &(text, line, column, says) in MISTAKES {
        let error = parse(text).unwrap_err();
        let said = format!("{} {}", error.message, error.hint.unwrap_or_default());
        assert!(said.contains(says), "{text}: {said}");
        assert_eq!(error.at, Position { line, column }, "{text}");
    }
}

#[test]
fn no_prefix_of_a_model_panics() {
    let text = "MODEL (name db.m, kind SCD_TYPE_2_BY_COLUMN (unique_key (a, f(b)), columns \
                ['é'])); SELECT (1)";
    let parsed: Vec<_> = text
        .char_indices()
        .filter(|(end, _)| parse(&text[..*end]).is_ok())
        .collect();
    assert!(
        parsed
            .iter()
            .all(|(end, _)| text[..*end].contains("SELECT"))
    );
}

#[test]
fn a_model_with_any_part_cut_out_is_parsed_or_refused_at_one_of_its_lines() {
    let text = "MODEL (name @{gateway}é.m, columns (a INT, m STRUCT<a TEXT, b INT>), cron \
                '@hourly', audits (a(b := [1]), c),
        kind INCREMENTAL_BY_TIME_RANGE (time_column (d, '%Y')));
        @DEF(f, (x, y) -> x.y); AUDIT (name c, defaults (n = 1)); SELECT 1;
        SELECT @STAR(a.b, exclude := [c]), @EACH([(a, 'é')], (x, y) -> @f(x, y) AS n_@{x}), \
                @'@start_ds', $t$;$t$ /* c */
        FROM (@UNION(TRUE, 'ALL', a.b)) @WHERE(1 IN (2)) @PIVOT(a, [1]) ORDER BY \
                (@DATE_SPINE('day', @start_ds, @end_ds))";
    let variables = [(
        "gateway".to_owned(),
        crate::macros::Constant::Text("g".into()),
    )]
    .into();
    let defaults = Defaults {
        variables: std::sync::Arc::new(variables),
        catalog: Some("a".into()),
        ..Defaults::default()
    };
    Model::parse(text, None, &defaults).unwrap();
    let places: Vec<_> = text.char_indices().map(|(at, _)| at).collect();
    for cut in (2..8).flat_map(|length| places.windows(length)) {
        let text = format!("{}{}", &text[..cut[0]], &text[cut[cut.len() - 1]..]);
        if let Err(error) = Model::parse(&text, None, &defaults) {
            assert!(
                (1..=text.lines().count() as u64).contains(&error.at.line),
                "{text}: {error:?}"
            );
        }
    }
}
