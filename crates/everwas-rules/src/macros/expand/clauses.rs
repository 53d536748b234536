//! The macros that keep or drop a whole clause, such as `@WHERE(condition)`.

use super::{Expanded, Expander};
use crate::macros::nodes::{Node, NodeClass};

const CLAUSES: [&str; 7] = [
    "with", "join", "where", "group_by", "having", "order_by", "limit",
];

const JOIN_WORDS: [&str; 9] = [
    "inner", "left", "right", "full", "outer", "cross", "natural", "semi", "anti",
];

impl Expander<'_> {
    /// Handles a macro such as `@WHERE(condition)`, which keeps or drops its clause, and says how
    /// many nodes it used.
    pub(super) fn clause(
        &mut self,
        nodes: &[Node],
        out: &mut Vec<Node>,
    ) -> Expanded<Option<usize>> {
        let [node, condition, body @ ..] = nodes else {
            return Ok(None);
        };
        let Some(clause) = clause_of(node).filter(|_| condition.is("(")) else {
            return Ok(None);
        };
        if self.constant(&condition.inner, node.at)?.is_true() {
            out.extend(clause.split('_').map(|word| Node {
                at: node.at,
                ..Node::new(NodeClass::Word, word)
            }));
            return Ok(Some(2));
        }
        let is_join_word = |node: &Node| JOIN_WORDS.iter().any(|word| node.is(word));
        while clause == "join" && out.pop_if(|last| is_join_word(last)).is_some() {}
        let ends = |at: &usize| {
            let starts = [
                "select", "where", "group", "having", "qualify", "window", "order", "limit",
                "offset",
            ];
            let is_call = body.get(at + 1).is_some_and(|next| next.is("("));
            starts
                .iter()
                .chain(&["join", "union", "except", "intersect"])
                .any(|word| body[*at].is(word))
                || clause_of(&body[*at]).is_some()
                || (is_join_word(&body[*at]) && !is_call)
        };
        Ok(Some(2 + (0..body.len()).find(ends).unwrap_or(body.len())))
    }
}

fn clause_of(node: &Node) -> Option<&'static str> {
    let name = node.text.strip_prefix('@')?;
    CLAUSES
        .into_iter()
        .find(|clause| clause.eq_ignore_ascii_case(name))
}
