//! Audits: queries for the rows that a table must not have.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::dialect::{Dialect, dialect_named};
use crate::macros::nodes::{self, Node, Statements};
use crate::macros::{self, Expander, Scope};
use crate::names;
use crate::sql::{Position, SyntaxError};

const FORMAT_HINT: &str =
    "an audit is `AUDIT (name my_audit);` and then a query for the bad rows of `@this_model`";

static BUILT_IN: LazyLock<Vec<Audit>> = LazyLock::new(|| {
    let audits =
        Audit::parse_file(include_str!("builtin.sql"), Dialect::Native).unwrap_or_default();
    let twins = audits
        .into_iter()
        .map(|audit| Audit {
            is_built_in: true,
            ..audit
        })
        .flat_map(|audit| {
            [
                Audit {
                    name: format!("{}_non_blocking", audit.name),
                    blocking: false,
                    ..audit.clone()
                },
                audit,
            ]
        });
    twins.collect()
});

/// An `AUDIT` block and its query.
#[derive(Clone, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is an option of its own"
)]
pub struct Audit {
    /// Its name, in lower case.
    pub name: String,
    /// Where it starts.
    pub at: Position,
    /// Whether it is turned off.
    pub skip: bool,
    /// Whether it belongs to no model.
    pub standalone: bool,
    /// Whether it is built in. Such an audit is in no file, and takes the dialect of the model that
    /// calls it.
    pub is_built_in: bool,
    /// The dialect of its query.
    pub dialect: Dialect,
    blocking: bool,
    defaults: Arguments,
    pub(crate) statements: Vec<Vec<Node>>,
}

type Arguments = Vec<(String, Vec<Node>)>;

/// One item of a model's `audits`.
#[derive(Clone, Debug)]
pub struct Call {
    /// The audit's name, in lower case.
    pub name: String,
    /// Where the call stands.
    pub at: Position,
    /// The call as it was written, on one line.
    pub text: String,
    arguments: Arguments,
}

impl Call {
    /// Reads a call that is not in a model's file, such as `not_null(columns := id)`.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, SyntaxError> {
        Self::read(&nodes::read(text, dialect)?, nodes::NOWHERE)
    }

    pub(crate) fn read(item: &[Node], near: Position) -> Result<Self, SyntaxError> {
        let (name, arguments) = match item {
            [name] if name.inner.is_empty() => (name, Vec::new()),
            [name, brackets] if brackets.is("(") => (name, arguments(&brackets.inner)?),
            _ => {
                return Err(SyntaxError::new(
                    item.first().map_or(near, |first| first.at),
                    "expected a call of an audit",
                )
                .hint("write them as in `audits (my_audit, not_null(columns := (a, b)))`"));
            }
        };
        Ok(Self {
            name: name.unquoted().to_lowercase(),
            at: name.at,
            text: nodes::flat(item),
            arguments,
        })
    }

    /// The call that runs a standalone audit, which never blocks.
    pub(crate) fn of_standalone(audit: &Audit) -> Self {
        Self {
            name: audit.name.clone(),
            at: audit.at,
            text: audit.name.clone(),
            arguments: Vec::new(),
        }
    }

    /// The audit of this name among the user's, or else among the built-in ones.
    pub fn find<'a>(
        &self,
        own: impl Iterator<Item = &'a Audit> + Clone,
    ) -> Result<&'a Audit, SyntaxError> {
        let all = own.chain(BUILT_IN.iter());
        let audit = all
            .clone()
            .find(|audit| audit.name == self.name)
            .ok_or_else(|| {
                let hint = match names::nearest(&self.name, all.map(|audit| audit.name.as_str())) {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => "define it in a file under `audits/`".to_owned(),
                };
                SyntaxError::new(self.at, format!("there is no audit `{}`", self.name)).hint(hint)
            })?;
        if audit.is_built_in {
            self.check_arguments(audit).map(|()| audit)
        } else {
            Ok(audit)
        }
    }

    /// Refuses unknown, empty and missing arguments of a built-in audit. A misspelt optional
    /// argument would otherwise make an audit that cannot fail.
    fn check_arguments(&self, audit: &Audit) -> Result<(), SyntaxError> {
        let parameters = audit.parameters();
        let is_in = |list: &Arguments, name: &str| list.iter().any(|(n, _)| n == name);
        let optional = ["condition", "blocking"];
        let known = || parameters.iter().map(String::as_str).chain(optional);
        if let Some((wrong, _)) = self
            .arguments
            .iter()
            .find(|(name, _)| !known().any(|known| known == name))
        {
            return Err(SyntaxError::new(
                self.at,
                format!("`{wrong}` is not an argument of `{}`", self.name),
            )
            .hint(names::suggestion(wrong, "arguments", known())));
        }
        if let Some((name, _)) = self
            .arguments
            .iter()
            .find(|(_, value)| nodes::list(value).is_empty())
        {
            return Err(
                SyntaxError::new(self.at, format!("`{name}` is an empty list"))
                    .hint("fill it, or take the audit out"),
            );
        }
        match parameters
            .iter()
            .find(|name| !is_in(&self.arguments, name) && !is_in(&audit.defaults, name))
        {
            Some(missing) => Err(SyntaxError::new(
                self.at,
                format!("`{}` needs `{missing}`", self.name),
            )
            .hint(format!("add it, as in `{}({missing} := ...)`", self.name))),
            None => Ok(()),
        }
    }
}

/// Pairs such as `name := value` or `name = value`.
fn arguments(inside: &[Node]) -> Result<Arguments, SyntaxError> {
    let pair = |item: &[Node]| match item {
        [name, sign, value @ ..] if (sign.is(":=") || sign.is("=")) && !value.is_empty() => {
            Ok((name.unquoted().to_lowercase(), value.to_vec()))
        }
        _ => Err(
            SyntaxError::new(item[0].at, "expected an argument such as `column := price`")
                .hint("put a list in brackets, as in `columns := (a, b)`"),
        ),
    };
    nodes::items(inside).into_iter().map(pair).collect()
}

/// An audit with its arguments, ready to be rendered.
pub struct BoundAudit {
    /// Whether bad rows stop the run.
    pub is_blocking: bool,
    arguments: Arguments,
}

impl Audit {
    /// Parses a file of audits.
    pub fn parse_file(text: &str, dialect: Dialect) -> Result<Vec<Self>, SyntaxError> {
        crate::limits::check_length(text)?;
        let (audits, others) = Self::extract(
            Statements::new(text, dialect).collect::<Result<_, _>>()?,
            dialect,
        )?;
        if let Some(other) = others.first() {
            return Err(SyntaxError::new(other[0].at, "expected `AUDIT (`").hint(FORMAT_HINT));
        }
        Ok(audits)
    }

    /// The audits among some statements, and the other statements.
    pub(crate) fn extract(
        all: Vec<Vec<Node>>,
        dialect: Dialect,
    ) -> Result<(Vec<Self>, Vec<Vec<Node>>), SyntaxError> {
        let mut audits = Vec::new();
        let mut others = Vec::new();
        let mut all = all.into_iter().peekable();
        while let Some(statement) = all.next() {
            let mut audit = match statement.as_slice() {
                [word, block] if word.is("audit") && block.is("(") => {
                    Self::from_block(word.at, &block.inner, dialect)?
                }
                _ => {
                    others.push(statement);
                    continue;
                }
            };
            while let Some(definition) = all.next_if(|next| next[0].is("@def")) {
                audit.statements.push(definition);
            }
            let query = all.next_if(|next| !next[0].is("audit"));
            audit.statements.push(query.ok_or_else(|| {
                SyntaxError::new(audit.at, "the audit has no query").hint(FORMAT_HINT)
            })?);
            audits.push(audit);
        }
        Ok((audits, others))
    }

    fn from_block(at: Position, block: &[Node], dialect: Dialect) -> Result<Self, SyntaxError> {
        const OPTIONS: [&str; 6] = [
            "name",
            "blocking",
            "skip",
            "standalone",
            "dialect",
            "defaults",
        ];
        const WITHOUT_EFFECT: [&str; 8] = [
            "formatting",
            "description",
            "owner",
            "tags",
            "cron",
            "start",
            "stamp",
            "depends_on",
        ];
        let mut audit = Self {
            name: String::new(),
            at,
            skip: false,
            standalone: false,
            is_built_in: false,
            dialect,
            blocking: true,
            defaults: Vec::new(),
            statements: Vec::new(),
        };
        for item in nodes::items(block) {
            let option = item[0].text.to_lowercase();
            let value = &item[1..];
            let text = if let [only] = value {
                only.unquoted().to_lowercase()
            } else {
                String::new()
            };
            let wrong = |what| SyntaxError::new(item[0].at, format!("`{option}` takes {what}"));
            let flag = || text.parse().map_err(|_| wrong("`true` or `false`"));
            match option.as_str() {
                "name" => audit.name = text,
                "blocking" => audit.blocking = flag()?,
                "skip" => audit.skip = flag()?,
                "standalone" => audit.standalone = flag()?,
                "dialect" => {
                    audit.dialect =
                        dialect_named(&text).ok_or_else(|| wrong("a supported dialect"))?;
                }
                "defaults" => {
                    audit.defaults =
                        arguments(value.first().map_or(&[], |brackets| &brackets.inner))?;
                }
                _ if WITHOUT_EFFECT.contains(&option.as_str()) => {}
                _ => {
                    return Err(SyntaxError::new(
                        item[0].at,
                        format!("`{option}` is not an option of AUDIT"),
                    )
                    .hint(names::suggestion(&option, "options", OPTIONS)));
                }
            }
        }
        if audit.name.is_empty() {
            Err(SyntaxError::new(at, "AUDIT needs a `name`").hint(FORMAT_HINT))
        } else {
            Ok(audit)
        }
    }

    /// The variables that a built-in audit reads.
    fn parameters(&self) -> BTreeSet<String> {
        fn gather(nodes: &[Node], found: &mut BTreeSet<String>) {
            for (index, node) in nodes.iter().enumerate() {
                let is_call = nodes
                    .get(index + 1)
                    .is_some_and(|next| next.is("(") && !next.spaced);
                if let Some((name, _)) = nodes::variable_at(&node.text)
                    && !is_call
                    && name != "rows"
                {
                    found.insert(name.to_owned());
                }
                gather(&node.inner, found);
            }
        }
        let mut found = self.defaults.iter().map(|(name, _)| name.clone()).collect();
        self.statements
            .iter()
            .for_each(|statement| gather(statement, &mut found));
        found
    }

    /// Works out the arguments of a call. Mistakes are in the file of the model.
    pub fn bind(&self, call: &Call, scope: Scope<'_>) -> Result<BoundAudit, SyntaxError> {
        let mut expander = Expander::new(scope);
        let mut bound = BoundAudit {
            is_blocking: self.blocking && !self.standalone,
            arguments: self.defaults.clone(),
        };
        for (name, value) in &call.arguments {
            let value = expander.expand(value)?;
            if name == "blocking" {
                let wrong = |_| SyntaxError::new(call.at, "`blocking` takes `true` or `false`");
                bound.is_blocking = nodes::flat(&value).to_lowercase().parse().map_err(wrong)?;
            }
            bound.arguments.push((name.clone(), value));
        }
        Ok(bound)
    }

    /// The query for the bad rows of the table with the name `this_model`. Mistakes are in the file
    /// of the audit.
    pub fn render(
        &self,
        bound: &BoundAudit,
        this_model: &names::TableName,
        scope: Scope<'_>,
    ) -> Result<String, SyntaxError> {
        let mut expander = Expander::new(scope);
        expander.define(
            "this_model",
            &macros::table_nodes(this_model, scope.dialect),
        );
        if self.is_built_in {
            expander.define("condition", &nodes::read("TRUE", scope.dialect)?);
        }
        for (name, value) in &bound.arguments {
            expander.define(name, value);
        }
        if self.is_built_in {
            let search = if scope.dialect == Dialect::DuckDb {
                "REGEXP_MATCHES"
            } else {
                "REGEXP_LIKE"
            };
            for helper in [
                "@DEF(rows, (SELECT * FROM @this_model WHERE @condition) AS audited)",
                "@DEF(outside, x -> @IF(@inclusive, (x) < (@min_v) OR (x) > (@max_v), (x) <= \
                 (@min_v) OR (x) >= (@max_v)))",
                &format!("@DEF(matches, (x, pattern) -> {search}(x, pattern))"),
            ] {
                expander.expand(&nodes::read(helper, scope.dialect)?)?;
            }
        }
        let everything = [nodes::read("SELECT * FROM @this_model", scope.dialect)?];
        // A standalone audit runs as a view of its own query.
        let query = macros::query(
            &mut expander,
            if self.standalone {
                &everything
            } else {
                &self.statements
            },
        )?;
        let query = query
            .ok_or_else(|| SyntaxError::new(self.at, "the audit has no query").hint(FORMAT_HINT))?;
        Ok(if self.is_built_in {
            nodes::flat(&query)
        } else {
            nodes::placed(&query)
        })
    }
}
