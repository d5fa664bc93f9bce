//! Puts a parameter in each variable's place, or says why none can stand there.

use std::ops::Range;

use super::Fault;
use super::lexer::{Kind, Token};
use super::parameter::{Role, Slot};
use crate::upstream::query::text::{Piece, Text};

/// The keywords that a value can follow. After any other word, a variable would be a name or a keyword.
const BEFORE_A_VALUE: &str = "select distinct all where having on and or not case when then else between \
    symmetric like ilike similar to escape in limit offset first next by zone for placing both leading \
    trailing rows range groups variadic from";
const CLAUSES: &str = "select values from where by having window limit offset fetch";

/// Types that are written before a string, as in `DATE '2027-01-31'`.
const LITERAL_TYPES: &str =
    "date time timetz timestamp timestamptz interval uuid json jsonb numeric text inet";
const FUNCTIONS_WITH_FROM: &str = "extract substring trim overlay";
const FUNCTIONS_OF_ANY_TYPE: &str = "concat concat_ws format json_build_object jsonb_build_object \
    json_build_array jsonb_build_array to_json to_jsonb num_nulls num_nonnulls";

/// By the start of their names. They run a string as SQL, or read the table that it names.
const FUNCTIONS_THAT_RUN_TEXT: [&str; 11] = [
    "query_to_xml",
    "cursor_to_xml",
    "table_to_xml",
    "schema_to_xml",
    "ts_stat",
    "ts_rewrite",
    "crosstab",
    "connectby",
    "dblink",
    "xpath_table",
    "pg_read_",
];

const ONLY_VALUES: &str = "a variable can stand only for a value; write names and keywords out";

/// The statement, or what is between a pair of brackets.
#[derive(Default)]
struct Scope<'a> {
    opener: Option<&'a Token<'a>>,
    /// The word before the opener.
    function: Option<&'a Token<'a>>,
    clause: Option<&'a Token<'a>>,
    runs_text: bool,
}

/// The right-hand side of a `LIKE`.
#[derive(Default)]
struct Pattern {
    tokens: Range<usize>,
    has_wildcard: bool,
    has_own_escape: bool,
}

/// A variable with its surroundings.
struct Spot<'a> {
    tokens: &'a [Token<'a>],
    index: usize,
    scope: &'a Scope<'a>,
    pattern: Option<&'a Pattern>,
}

/// What is written in place of some tokens.
struct Rewrite {
    tokens: Range<usize>,
    sql: String,
}

pub fn compile<'a>(tokens: &'a [Token<'a>]) -> Result<(String, Vec<Slot>), Fault> {
    let length = tokens.iter().rposition(|token| !token.is(";")).map_or(0, |last| last + 1);
    let tokens = tokens.get(..length).unwrap_or_default();
    if !tokens.first().is_some_and(|first| first.is("select with values table (")) {
        let offset = tokens.first().map_or(0, |first| first.offset);
        return Err(Fault { offset, message: "a query can only read".into(), help: "write one SELECT" });
    }
    let mut written = Vec::from_iter(
        tokens.iter().map(|token| [if token.is_spaced { " " } else { "" }, token.text].concat()),
    );
    let (mut scope, mut outer) = (Scope::default(), Vec::new());
    let (mut slots, mut pattern) = (Vec::new(), Pattern::default());
    for (index, token) in tokens.iter().enumerate() {
        let previous = index.checked_sub(1).and_then(|previous| tokens.get(previous));
        check(token, previous)?;
        if token.is("( [") {
            let name = previous.map(|name| name.text.trim_matches('"').to_lowercase()).unwrap_or_default();
            let runs_text =
                scope.runs_text || FUNCTIONS_THAT_RUN_TEXT.iter().any(|start| name.starts_with(start));
            let inner = Scope { opener: Some(token), function: previous, clause: None, runs_text };
            outer.push(std::mem::replace(&mut scope, inner));
        } else if token.is(") ]") {
            let fits = scope.opener.is_some_and(|opener| opener.is("(") == token.is(")"));
            scope = outer
                .pop()
                .filter(|_| fits)
                .ok_or_else(|| token.fault("this closes nothing", "remove it"))?;
        } else if token.is(CLAUSES) && !(token.is("from") && scope.takes_a_value_from(previous)) {
            scope.clause = Some(token);
        } else if token.is("like ilike") && index >= pattern.tokens.end {
            pattern = Pattern::after(tokens, index);
        } else if token.has_variable() {
            let pattern = Some(&pattern).filter(|pattern| pattern.tokens.contains(&index));
            let (slot, rewrite) =
                Spot { tokens, index, scope: &scope, pattern }.bind(token, slots.len() + 1)?;
            let mut sql = format!(" {} ", rewrite.sql);
            written
                .get_mut(rewrite.tokens)
                .into_iter()
                .flatten()
                .for_each(|part| *part = std::mem::take(&mut sql));
            slots.push(slot);
        }
    }
    match scope.opener {
        Some(opener) => Err(opener.fault("this is never closed", "close it")),
        None => Ok((written.concat().trim_matches(' ').to_owned(), slots)),
    }
}

fn check(token: &Token<'_>, previous: Option<&Token<'_>>) -> Result<(), Fault> {
    let follows_a_string = previous.is_some_and(|previous| matches!(previous.kind, Kind::String(_)));
    match token.kind {
        Kind::Symbol if token.is(";") => {
            Err(token.fault("a query is one statement", "join them with WITH or UNION, or make two queries"))
        }
        Kind::QuotedName if token.text.contains("{{") => {
            Err(token.fault("in double quotes, a variable would be a name", "for a value, use single quotes"))
        }
        Kind::String(_) if follows_a_string => {
            Err(token.fault("a string follows a string", "join them with ||"))
        }
        _ => Ok(()),
    }
}

impl Spot<'_> {
    fn bind(&self, token: &Token<'_>, number: usize) -> Result<(Slot, Rewrite), Fault> {
        let (text, is_quoted) = (self.text(token)?, matches!(token.kind, Kind::String(_)));
        let has_type_before = is_quoted && self.is(-1, LITERAL_TYPES) && !self.is(-2, "at with without");
        self.check_place(token, has_type_before)?;
        let (role, rewrite) = self.rewrite(format!("${number}"), is_quoted, has_type_before);
        let role =
            match self.pattern.filter(|pattern| pattern.has_wildcard || text.only_variable().is_none()) {
                Some(pattern) if pattern.has_own_escape => {
                    return Err(token
                        .fault("an argument's % and _ are escaped with a backslash", "remove the ESCAPE"));
                }
                Some(_) if role != Role::List => Role::Pattern,
                _ if opens_a_structure(&text) => {
                    let help = "build it with jsonb_build_object(…), ARRAY[…], ROW(…) or a range's function";
                    return Err(token.fault("an argument could change this string's structure", help));
                }
                _ => role,
            };
        Ok((Slot { text, role, is_untyped: self.is_untyped(is_quoted) }, rewrite))
    }

    fn check_place(&self, token: &Token<'_>, has_type_before: bool) -> Result<(), Fault> {
        if self.scope.runs_text {
            return Err(
                token.fault("this function would run an argument as SQL, or read what it names", ONLY_VALUES)
            );
        }
        if (has_type_before && self.is(1, "year month day hour minute second"))
            || (self.is(-1, "zone") && self.is(-3, "with without"))
        {
            return Err(token.fault(
                "this kind of literal takes no parameter",
                "write a cast, such as '{{n}} days'::interval",
            ));
        }
        if self.is(-2, "extract") && self.is(-1, "(") {
            return Err(token.fault("here EXTRACT takes a keyword", "write date_part({{field}}, …)"));
        }
        if !has_type_before && !self.takes_a_value(token) {
            return Err(token.fault("no value can stand here", ONLY_VALUES));
        }
        Ok(())
    }

    /// `IN` and `DATE '…'` take no parameter, so they are written in another way.
    fn rewrite(&self, parameter: String, is_quoted: bool, has_type_before: bool) -> (Role, Rewrite) {
        let over = |before: usize, after: usize, sql| Rewrite {
            tokens: self.index - before..self.index + after + 1,
            sql,
        };
        let is_in_list = self.is(-2, "in") && self.is(-1, "(") && self.is(1, ")");
        match self.at(-1) {
            Some(kind) if has_type_before => {
                (Role::Quoted, over(1, 0, format!("CAST({parameter} AS {})", kind.text)))
            }
            _ if is_quoted => (Role::Quoted, over(0, 0, parameter)),
            _ if is_in_list || (self.is(-1, "in") && !self.scope.is_call_of("position")) => {
                let bracket = usize::from(is_in_list);
                let is_negated = self.is(if is_in_list { -3 } else { -2 }, "not");
                let test = if is_negated { "<> ALL" } else { "= ANY" };
                (
                    Role::List,
                    over(1 + bracket + usize::from(is_negated), bracket, format!("{test}({parameter})")),
                )
            }
            _ if self.is_whole_array() => (Role::List, over(2, 1, parameter)),
            _ if (self.is(-2, "any all some") && self.is(-1, "(") && self.is(1, ")"))
                || self.is_cast_to_an_array() =>
            {
                (Role::List, over(0, 0, parameter))
            }
            _ if self.is_tested_for_null() => (Role::Presence, over(0, 0, parameter)),
            _ => (Role::Value, over(0, 0, parameter)),
        }
    }

    /// Whether nothing around it tells the server its type.
    fn is_untyped(&self, is_quoted: bool) -> bool {
        let is_operator = |distance| self.at(distance).is_some_and(Token::is_operator);
        let types_the_array =
            self.is(-4, "any all some") || self.is(2, "::") || is_operator(-3) || is_operator(2);
        let is_enclosed = self.is(-1, "( [ ,") && self.is(1, ") ] ,");
        (!is_quoted && self.is_whole_array() && !types_the_array)
            || (self.is_tested_for_null() && !is_operator(-1))
            || (is_enclosed && self.scope.is_call_of(FUNCTIONS_OF_ANY_TYPE))
    }

    /// `ARRAY[{{x}}]`.
    fn is_whole_array(&self) -> bool {
        self.is(-2, "array") && self.is(-1, "[") && self.is(1, "]")
    }

    fn is_tested_for_null(&self) -> bool {
        self.is(1, "isnull notnull")
            || (self.is(1, "is") && (self.is(2, "null") || (self.is(2, "not") && self.is(3, "null"))))
    }

    fn text(&self, token: &Token<'_>) -> Result<Text, Fault> {
        let is_unicode = self.is(-2, "u") && self.is(-1, "&") && !token.is_spaced;
        match &token.kind {
            Kind::Variable(name) => Ok(Text(vec![Piece::Variable(name.clone())])),
            Kind::String(Some(value)) if !is_unicode => Text::parse(value)
                .map_err(|fault| token.fault(&fault, "write the rest in SQL, and an array as ARRAY[…]")),
            _ => {
                Err(token
                    .fault("a string with escapes takes no variable", "join plain strings to it with ||"))
            }
        }
    }

    fn takes_a_value(&self, token: &Token<'_>) -> bool {
        let Some(previous) = self.at(-1) else { return false };
        let is_glued = |neighbour: &Token<'_>, later: &Token<'_>| {
            matches!(token.kind, Kind::Variable(_)) && neighbour.kind == Kind::Word && !later.is_spaced
        };
        let next = self.at(1);
        let is_table = self.scope.clause.is_some_and(|clause| {
            clause.is("from") && (clause.offset == previous.offset || previous.is(","))
        });
        // The server would take it for a constant, and silently leave the rows as they are.
        let is_sort_key = self.scope.clause.is_some_and(|clause| clause.is("by"))
            && previous.is("by ,")
            && !next.is_some_and(|next| next.is_operator() || next.is("::"));
        (previous.is(BEFORE_A_VALUE) || previous.is("( [ , :") || previous.is_operator())
            && !(is_table || is_sort_key || is_glued(previous, token))
            && !next.is_some_and(|next| next.is(". (") || is_glued(next, next))
    }

    /// `{{x}}::text[]` or `CAST({{x}} AS text[])`.
    fn is_cast_to_an_array(&self) -> bool {
        let is_name =
            |token: &&Token<'_>| matches!(token.kind, Kind::Word | Kind::QuotedName) || token.is(".");
        let after_name =
            2 + self.tokens.iter().skip(self.index + 2).take(3).take_while(is_name).count().cast_signed();
        (self.is(1, "::") || (self.is(1, "as") && self.scope.is_call_of("cast")))
            && self.is(after_name, "[")
            && self.is(after_name + 1, "]")
    }

    fn at(&self, distance: isize) -> Option<&Token<'_>> {
        self.tokens.get(self.index.checked_add_signed(distance)?)
    }

    fn is(&self, distance: isize, choices: &str) -> bool {
        self.at(distance).is_some_and(|token| token.is(choices))
    }
}

/// JSON, an array, a range, a row or a JSON path, with a variable somewhere inside.
fn opens_a_structure(text: &Text) -> bool {
    matches!(text.0.first(), Some(Piece::Literal(start))
        if start.trim_start().starts_with(['{', '[', '(', '"']) || start.contains("$.") || start.contains("$["))
}

impl Scope<'_> {
    fn is_call_of(&self, functions: &str) -> bool {
        self.function.is_some_and(|function| function.is(functions))
    }

    /// Whether a `FROM` after `previous` is part of an expression.
    fn takes_a_value_from(&self, previous: Option<&Token<'_>>) -> bool {
        self.is_call_of(FUNCTIONS_WITH_FROM) || previous.is_some_and(|previous| previous.is("distinct"))
    }
}

impl Pattern {
    /// It ends at a keyword that follows a value, at a comma, with its brackets, or at a subquery.
    fn after(tokens: &[Token<'_>], like: usize) -> Pattern {
        let (mut pattern, mut depth) = (Pattern { tokens: like + 1..like + 1, ..Pattern::default() }, 0);
        for (previous, token) in tokens.iter().skip(like).zip(tokens.iter().skip(like + 1)) {
            let follows_a_value = !previous.is("like ilike :: .") && !previous.is_operator();
            if token.is("select")
                || (depth == 0 && (token.is(") ] ,") || (token.kind == Kind::Word && follows_a_value)))
            {
                pattern.has_own_escape = token.is("escape");
                break;
            }
            depth += i32::from(token.is("( [")) - i32::from(token.is(") ]"));
            pattern.has_wildcard |= matches!(token.kind, Kind::String(_)) && token.text.contains('%');
            pattern.tokens.end += 1;
        }
        pattern
    }
}

impl Token<'_> {
    fn fault(&self, message: &str, help: &'static str) -> Fault {
        Fault { offset: self.offset, message: message.to_owned(), help }
    }
}
