//! Every built-in audit passes and fails as it should, in every dialect.

use everwas::RunOptions;

use crate::scratch::Scratch;

const ROWS: &str = "id,upto,gap,same,none,word,url,email,uuid,method
1,2,1,x,,ab,https://a.example/x,a@b.example,0E3F5A10-1B2C-4D3E-8F40-5A6B7C8D9E0F,GET
2,3,,x,,ab,ftp://b.example,a.b@c.example,1e3f5a10-1b2c-1d3e-af40-5a6b7c8d9e0f,POST
3,4,,x,,cde,http://c.example,c+d@e.example,2e3f5a10-1b2c-5d3e-bf40-5a6b7c8d9e0f,PUT
4,9,9,x,,cde,http://d.example,e@f.example,3e3f5a10-1b2c-4d3e-9f40-5a6b7c8d9e0f,HEAD
";

/// Each audit, with arguments that pass and arguments that fail.
const AUDITS: [(&str, &str, &str); 29] = [
    (
        "not_null",
        "columns := (id, gap), condition := id = 1",
        "columns := [id, gap]",
    ),
    (
        "unique_values",
        "columns := (id, url)",
        "columns := (id, gap)",
    ),
    (
        "unique_combination_of_columns",
        "columns := (id, same)",
        "columns := (word, same)",
    ),
    (
        "accepted_values",
        "column := gap, is_in := (1, 9)",
        "column := word, is_in := ('ab')",
    ),
    (
        "not_accepted_values",
        "column := word, is_in := ['a']",
        "column := word, is_in := ('a', 'ab')",
    ),
    (
        "forall",
        "criteria := (id > 0, gap > 0)",
        "criteria := (id > 0, id < 4 OR gap = 1)",
    ),
    ("number_of_rows", "threshold := 3", "threshold := 4"),
    (
        "not_null_proportion",
        "column := gap, threshold := 0.49",
        "column := gap, threshold := 0.5",
    ),
    (
        "at_least_one",
        "column := none, condition := id > 4",
        "column := none",
    ),
    ("not_constant", "column := word", "column := same"),
    (
        "not_empty_string",
        "column := word",
        "column := replace(word, 'ab', '')",
    ),
    (
        "accepted_range",
        "column := id, min_v := 1, max_v := 4",
        "column := id, max_v := 4, inclusive := false",
    ),
    (
        "string_length_between",
        "column := word, min_v := 2",
        "column := word, max_v := 2",
    ),
    (
        "mean_in_range",
        "column := id, min_v := 2.5",
        "column := id, min_v := 2.6",
    ),
    (
        "stddev_in_range",
        "column := id, min_v := 1.2, max_v := 1.3",
        "column := id, max_v := 1.2",
    ),
    (
        "string_length_equal",
        "column := same, v := 1",
        "column := word, v := 2",
    ),
    (
        "sequential_values",
        "column := id",
        "column := id, interval := 2",
    ),
    (
        "z_score",
        "column := upto, threshold := 1.5",
        "column := upto, threshold := 1.4",
    ),
    (
        "mutually_exclusive_ranges",
        "lower_bound_column := id, upper_bound_column := upto + 1, partition_clause := 'PARTITION BY url'",
        "lower_bound_column := id, upper_bound_column := upto + 1",
    ),
    ("valid_uuid", "column := uuid", "column := word"),
    ("valid_email", "column := email", "column := url"),
    ("valid_url", "column := url", "column := email"),
    (
        "valid_http_method",
        "column := method",
        "column := lower(method)",
    ),
    (
        "match_regex_pattern_list",
        "column := word, patterns := ['^a', 'd']",
        "column := word, patterns := ['^a']",
    ),
    (
        "not_match_regex_pattern_list",
        "column := word, patterns := ['^d']",
        "column := word, patterns := ['z', 'd']",
    ),
    (
        "match_like_pattern_list",
        "column := word, patterns := ['a%', '_d_']",
        "column := word, patterns := ['a%']",
    ),
    (
        "not_match_like_pattern_list",
        "column := word, patterns := ['d%']",
        "column := word, patterns := ['z', '%d%']",
    ),
    (
        "chi_square",
        "column_a := word, column_b := id > 2, critical_value := 3.9",
        "column_a := word, column_b := id > 2, critical_value := 4.1",
    ),
    (
        "kl_divergence",
        "source_column := id, target_column := 5 - id, threshold := 0.01",
        "source_column := id, target_column := upto, threshold := 9",
    ),
];

#[test]
fn the_built_in_audits_tell_good_rows_from_bad() {
    for dialect in ["datafusion", "duckdb", "spark"] {
        let scratch = Scratch::new();
        let calls = AUDITS
            .map(|(name, good, bad)| format!("{name}({good}), {name}_non_blocking({bad})"))
            .join(", ");
        scratch.write("sources/raw/s.csv", ROWS);
        let header = format!("MODEL (name db.m, kind FULL, dialect {dialect}, audits ({calls}));");
        scratch.write("models/m.sql", format!("{header} SELECT * FROM raw.s"));
        let warnings = scratch.run(&RunOptions::default()).warnings;
        let warned: Vec<_> = warnings
            .iter()
            .filter_map(|text| text.split(['`', '(']).nth(1))
            .collect();
        assert_eq!(
            warned,
            AUDITS.map(|(name, ..)| format!("{name}_non_blocking")),
            "{dialect}"
        );
    }
}
