//! Queries that DataFusion by itself gets wrong, or cannot run.

use crate::scratch::Scratch;

#[test]
fn queries_give_the_answers_of_standard_sql() {
    let project = Scratch::new();
    project.write(
        "sources/s/t.csv",
        "id,k,v\n1,1,10\n2,1,20\n3,2,30\n4,2,40\n",
    );
    project.write("sources/s/c.csv", "k,active\n1,1\n2,1\n3,1\n");
    project.write(
        "sources/s/n.csv",
        "id,v,s,f\n1,10,ab,1.5\n2,,,NaN\n3,30,a,2.5\n",
    );
    project.write("sources/s/end.csv", "t,d\n9999-12-31 10:00:00,9999-12-31\n");
    let mut wrong = Vec::new();
    let lines = include_str!("../dialects/datafusion.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (sql, expected) = line.split_once(" =>").unwrap();
        let mut out = Vec::new();
        let found = match project.project().query(sql, everwas::Format::Csv, &mut out) {
            Ok(_) => {
                let text = String::from_utf8(out).unwrap().replace("\"\"", "");
                text.lines().skip(1).collect::<Vec<_>>().join(" | ")
            }
            Err(error) => format!("refused: {error}"),
        };
        let is_right = match expected.trim().strip_prefix("refused: ") {
            Some(phrase) => found.starts_with("refused: ") && found.contains(phrase),
            None => found.trim() == expected.trim(),
        };
        wrong.extend((!is_right).then(|| format!("{line}\n  but got {found}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Each CTE would triple the size of a filter that was pushed through them all.
#[test]
fn a_long_chain_of_ctes_is_planned() {
    let step = |at: u32| {
        format!(
            ", c{} AS (SELECT CASE WHEN v > 5 THEN v - 1 ELSE v END AS v FROM c{at})",
            at + 1
        )
    };
    let steps: String = (0..30).map(step).collect();
    let sql =
        format!("WITH c0 AS (SELECT * FROM s.t){steps} SELECT v FROM c30 WHERE v > 0 ORDER BY v");
    let project = Scratch::new();
    project.write("sources/s/t.csv", "v\n100\n0\n");
    assert_eq!(project.rows(&sql), ["70"]);
}
