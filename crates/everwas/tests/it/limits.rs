//! Up to a stated limit everything works, and past it comes a refusal that names it.

use crate::scratch::Scratch;

fn refusal(project: &Scratch) -> String {
    let output = project.everwas("run");
    assert!(
        output.code == 1 && output.stderr.contains("hint:"),
        "{}",
        output.stderr
    );
    output.stderr
}

fn with_query(query: &str) -> Scratch {
    let project = Scratch::with_model("FULL", query);
    project.write("sources/raw/s.csv", "a\n1\n");
    project
}

#[test]
fn the_deepest_expressions_run() {
    for (expression, value) in [
        (format!("length(a::STRING{})", " || a".repeat(990)), "991"),
        (format!("{}a{}", "abs(".repeat(63), ")".repeat(63)), "1"),
    ] {
        let project = with_query(&format!("SELECT {expression} AS n FROM raw.s"));
        assert_eq!(project.everwas("run").stderr, "");
        assert_eq!(project.rows("SELECT n FROM db.m"), [value]);
    }
}

#[test]
fn a_model_that_is_too_deep_or_too_long_is_refused() {
    for (query, limit) in [
        (
            format!("SELECT a{} FROM raw.s", " + a".repeat(100_000)),
            "1000 operators",
        ),
        (
            format!(
                "SELECT {}a{} FROM raw.s",
                "(".repeat(100_000),
                ")".repeat(100_000)
            ),
            "64 levels",
        ),
        (format!("SELECT 1 -- {}", "x".repeat(5 << 20)), "4 MiB"),
    ] {
        let said = refusal(&with_query(&query));
        assert!(
            said.contains(limit) && said.contains("models/m.sql"),
            "{said}"
        );
    }
}

#[test]
fn a_file_that_is_too_wide_is_refused() {
    let project = with_query("SELECT * FROM raw.s");
    let names: Vec<_> = (0..10_001).map(|number| format!("c{number}")).collect();
    project.write("sources/raw/s.csv", format!("{0}\n{0}\n", names.join(",")));
    assert!(refusal(&project).contains("over 10,000 columns"));
}

#[test]
fn an_endless_line_is_refused() {
    let project = Scratch::with_model("FULL", "SELECT * FROM raw.s");
    let pack = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let start = format!("a,b\n{}3,", "1,2\n".repeat(300_000));
    project.write(
        "sources/raw/s.csv.zst",
        [
            pack(start.as_bytes()),
            pack(&vec![b'x'; 1 << 20]).repeat(600),
        ]
        .concat(),
    );
    assert!(refusal(&project).contains("line 300002: the row that starts here is over 256 MiB"));
}

#[test]
fn a_name_cannot_lead_out_of_the_warehouse() {
    for name in [r#""..".m"#, r#"db."../../m""#, r#""/tmp".m"#, "'../m'"] {
        let project = Scratch::new();
        project.write(
            "models/m.sql",
            format!("MODEL (name {name}, kind FULL); SELECT 1 AS a"),
        );
        assert!(refusal(&project).contains("models/m.sql:1:"), "{name}");
        assert_eq!(project.files("").len(), 1);
    }
}

#[test]
#[cfg(unix)]
fn odd_folder_names_and_links_lead_to_one_table() {
    use std::os::unix::fs::symlink;
    let project = Scratch::new();
    let odd = "a b%20#1?[é]+&'";
    let model = "MODEL (name db.m, kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *)); SELECT \
                 * FROM raw.s";
    project.write(&format!("{odd}/project/models/m.sql"), model);
    project.write(
        &format!("{odd}/project/everwas.toml"),
        "warehouse = 'link/../tables'",
    );
    project.write(&format!("{odd}/far/away/marker"), "");
    symlink(
        project.path(&format!("{odd}/far/away")),
        project.path(&format!("{odd}/project/link")),
    )
    .unwrap();
    symlink(project.path(&format!("{odd}/project")), project.path("p")).unwrap();
    for day in 1..=2 {
        project.write(
            "p/sources/raw/s.csv",
            format!("id,value\n1,{day}\n2,0\n3,0\n4,0\n5,0\n6,0\n7,0\n"),
        );
        assert_eq!(
            project
                .everwas(&format!("-p p run --execution-time 2024-03-0{day}"))
                .stderr,
            ""
        );
    }
    for command in ["check", "forget db.m 2 --yes", "compact"] {
        assert_eq!(
            project.everwas(&format!("-p p {command}")).stderr,
            "",
            "{command}"
        );
    }
    assert_eq!(
        project
            .everwas("-p p query 'SELECT count(*) AS n FROM db.m' --format csv")
            .stdout,
        "n\n7\n"
    );
    assert!(
        project
            .path(&format!("{odd}/far/tables/db/m/_delta_log"))
            .is_dir()
    );

    symlink(project.path("p/models"), project.path("p/models/loop")).unwrap();
    assert!(project.everwas("-p p run").stderr.contains("loop"));
}
