use super::nodes::{Statements, flat, placed};
use super::*;
use crate::intervals::Interval;

fn expanded(text: &str, dialect: Dialect) -> Result<Vec<Node>, SyntaxError> {
    let variables = [
        ("region", Constant::Text("it's".into())),
        ("schema", Constant::Text("raw".into())),
        ("below", Constant::Whole(-1)),
        (
            "ids",
            Constant::List(vec![Constant::Whole(1), Constant::Whole(2)]),
        ),
    ];
    let variables = variables
        .map(|(name, value)| (name.to_owned(), value))
        .into();
    let interval = Interval {
        start: "2024-03-01".parse().unwrap(),
        end: "2024-03-03".parse().unwrap(),
    };
    let times = Times {
        execution: "2024-03-03 06:30".parse().unwrap(),
        interval: Some(interval),
    };
    let columns_of = |table: &str| {
        let columns = [
            ("id", "INT"),
            ("a", "INT"),
            ("b", if table == "x.t" { "INT" } else { "DATE" }),
        ];
        Some(
            columns
                .map(|(name, data_type)| (name.to_owned(), data_type.to_owned()))
                .to_vec(),
        )
    };
    let statements: Vec<_> = Statements::new(text, dialect).collect::<Result<_, _>>()?;
    let mut expander = Expander::new(Scope {
        dialect,
        variables: &variables,
        catalog: Some("db"),
        times,
        columns_of: &columns_of,
    });
    Ok(query(&mut expander, &statements)?.unwrap_or_default())
}

#[test]
fn macros_give_their_sql() {
    for (text, sql) in [
        (
            "@start_ds, @end_ts, @execution_hour",
            "'2024-03-01', '2024-03-02 23:59:59.999999', 6",
        ),
        (
            "@end_epoch, @end_millis, @latest_date",
            "1709423999.999, 1709423999999, CAST('2024-03-03' AS DATE)",
        ),
        ("x = @REGION AND y IN @ids", "x = 'it''s' AND y IN (1, 2)"),
        (
            "'@region', @'in @{region}', \"@timestamp\"",
            "'@region', 'in it''s', \"@timestamp\"",
        ),
        (
            "@{schema}_x.t, @schema.t, a_@{region}",
            "raw_x.t, \"raw\".t, \"a_it's\"",
        ),
        (
            "@VAR('nothing'), @VAR('nothing', 3), @VAR('Schema', 3)",
            "NULL, 3, 'raw'",
        ),
        (
            "@DEF(n, 1 + 2); @DEF(twice, x -> x * 2); @n::INT, @twice(a)",
            "(1 + 2)::INT, a * 2",
        ),
        (
            "a, @IF(@below > 0, b), c, @IF(@schema IN ('raw'), d, e), @IF(FALSE, f) FROM t",
            "a, c, d FROM t",
        ),
        (
            "@EACH([a, 'b c'], x -> t.x AS n_@{x})",
            "t.a AS n_a, t.\"b c\" AS \"n_b c\"",
        ),
        ("@EACH([(a, 1), (b, 2)], (x, n) -> x + n)", "a + 1, b + 2"),
        (
            "@REDUCE(@FILTER([1, 2, 3], n -> n % 2 = 1), (l, r) -> l + r), @EVAL(7 / 2)",
            "1 + 3, 3.5",
        ),
        (
            "db.x, DB.s.t, (\"db\".s.t.c), a.db.s.t",
            "db.x, s.t, (s.t.c), a.db.s.t",
        ),
        (
            "@AND(a OR b, NULL, c), @OR(NULL)",
            "((a OR b) AND (c)), TRUE",
        ),
        (
            "t LEFT @JOIN(FALSE) u ON left(a, 1) @WHERE(TRUE) a @GROUP_BY(FALSE) a LIMIT 1",
            "t where a LIMIT 1",
        ),
        (
            "@STAR(x.t, exclude := [ID], prefix := 'p_')",
            "t.\"a\" AS \"p_a\", t.\"b\" AS \"p_b\"",
        ),
        (
            "@UNION(x.t, x.u)",
            "SELECT \"id\", \"a\" FROM x.t UNION ALL SELECT \"id\", \"a\" FROM x.u",
        ),
        (
            "@PIVOT(s, ['a'], suffix := '_n')",
            "SUM(CASE WHEN s = 'a' THEN 1 ELSE 0 END) AS \"a_n\"",
        ),
        (
            "a @> b /* @x /* y */ */ -- @z\n, $$@x;$$",
            "a @> b, $$@x;$$",
        ),
    ] {
        let squeezed = |sql: &str| sql.replace(' ', "");
        assert_eq!(
            squeezed(&flat(&expanded(text, Dialect::DuckDb).unwrap())),
            squeezed(sql),
            "{text}"
        );
    }
}

#[test]
fn a_value_cannot_change_the_sql_around_it() {
    assert_eq!(
        flat(&expanded("1-@below", Dialect::Native).unwrap()),
        "1- -1"
    );
    assert_eq!(
        flat(&expanded("@region, `@{region}`", Dialect::Spark).unwrap()),
        r"'it\'s' , `it's`"
    );
}

#[test]
fn text_keeps_its_lines_and_columns() {
    let text = "\n  SELECT 'é',\n@IF(TRUE,\n a),   1.5e-3<>f( x )\n FROM t";
    assert_eq!(
        placed(&expanded(text, Dialect::Native).unwrap()),
        "\n  SELECT 'é',\na\n   ,   1.5e-3<>f( x )\n FROM t"
    );
}

#[test]
fn mistakes_are_named() {
    let doubling = format!(
        "@DEF(f, x -> (x, x, x, x)); {}1{}",
        "@f(".repeat(30),
        ")".repeat(30)
    );
    let deepening = format!("@DEF(a, 1); {}", "@DEF(a, ((@a)));".repeat(100));
    for (text, column, says) in [
        ("SELECT @regoin", 8, "did you mean `@region`"),
        ("SELECT @my_macro(a)", 8, "Python"),
        ("SELECT @IF(a > 1, b)", 8, "`a > 1` cannot be worked out"),
        ("SELECT @IF(@schema > 1, b)", 8, "text with text"),
        ("SELECT @SAFE_DIV(a)", 8, "(numerator, denominator)"),
        ("SELECT {{ var('a') }}", 8, "Jinja"),
        ("SET x = 1; SELECT 1", 1, "such as `SET`"),
        ("SELECT 'a", 8, "never closed"),
        ("@DEF(f, x -> @f(x)); @f(1)", 17, "call itself"),
        (&doubling, 0, "too much SQL"),
        (&deepening, 0, "too much SQL"),
    ] {
        let error = expanded(text, Dialect::Native).unwrap_err();
        let said = format!("{} {}", error.message, error.hint.unwrap_or_default());
        assert!(
            said.contains(says) && (column == 0 || error.at.column == column),
            "{text}: {said} at {:?}",
            error.at
        );
    }
}
