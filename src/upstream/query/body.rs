//! A query's JSON body, parsed once so that arguments can only fill its leaves.

use smol_str::SmolStr;

use super::text::{Piece, Text, Values, escape_like, unchanged};
use crate::json::{Json, Object, Token, tokens};

/// Marks a token that stood outside quotes, while the template is parsed as JSON.
const UNQUOTED: char = '\u{0}';
const ITEM: &str = "[]";

#[derive(Debug)]
pub enum Node {
    Fixed(Json),
    /// Takes the argument with its type. `pasted` if Stack9 would paste its default in as JSON text.
    Value {
        name: SmolStr,
        slot: Slot,
        pasted: bool,
    },
    Text {
        text: Text,
        slot: Slot,
    },
    Array(Vec<Node>),
    Object(Vec<(SmolStr, Node)>),
}

/// What a place in the body is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    /// A field of a record. It takes a list too, and is left out when it has no value.
    Data,
    /// One value in a condition. Leaving it out would widen the query.
    Operand,
    List,
    Pattern,
}

impl Node {
    pub fn compile(body: &Json) -> Result<Option<Node>, String> {
        match body {
            Json::Null => Ok(None),
            Json::String(template) if template.trim().is_empty() => Ok(None),
            Json::String(template) => {
                let parsed = Json::parse(quote_tokens(template)?.as_bytes());
                let tree = parsed.map_err(|error| format!("the body is not JSON: {error}"))?;
                Node::from_tree(&tree, &mut Vec::new(), true).map(Some)
            }
            tree => Node::from_tree(tree, &mut Vec::new(), false).map(Some),
        }
    }

    fn from_tree<'a>(tree: &'a Json, path: &mut Vec<&'a str>, pasted: bool) -> Result<Node, String> {
        let mut child = |step: &'a str, tree: &'a Json| {
            path.push(step);
            let node = Node::from_tree(tree, path, pasted);
            path.pop();
            node
        };
        match tree {
            Json::Array(items) => {
                items.iter().map(|item| child(ITEM, item)).collect::<Result<_, _>>().map(Node::Array)
            }
            Json::Object(members) => {
                let members = members.iter().map(|(key, value)| match key.contains("{{") {
                    true => Err("a variable in a key would let an argument change the query".to_owned()),
                    false => Ok((key.clone(), child(key, value)?)),
                });
                members.collect::<Result<_, _>>().map(Node::Object)
            }
            Json::String(template) if template.contains("{{") => {
                let text = Text::parse(template.trim_start_matches(UNQUOTED))?;
                let slot = slot_at(path).ok_or_else(|| {
                    let place = path.iter().rfind(|key| **key != ITEM).unwrap_or(&"bodyParams");
                    format!("a variable in `{place}` would let an argument change what the query reads")
                })?;
                Ok(match text.only_variable().filter(|_| template.starts_with(UNQUOTED) || !pasted) {
                    Some(name) => Node::Value { name: name.clone(), slot, pasted },
                    None => Node::Text { text, slot },
                })
            }
            fixed => Ok(Node::Fixed(fixed.clone())),
        }
    }

    pub fn variables(&self) -> Vec<&SmolStr> {
        match self {
            Node::Fixed(_) => Vec::new(),
            Node::Value { name, .. } => vec![name],
            Node::Text { text, .. } => text.variables().collect(),
            Node::Array(items) => items.iter().flat_map(Node::variables).collect(),
            Node::Object(members) => members.iter().flat_map(|(_, node)| node.variables()).collect(),
        }
    }

    pub fn fill(&self, values: &Values<'_>) -> Result<Json, String> {
        match self {
            Node::Fixed(json) => Ok(json.clone()),
            Node::Value { name, slot, pasted } => {
                let allow_list = matches!(slot, Slot::Data | Slot::List);
                if *pasted {
                    values.pasted(name, allow_list)
                } else {
                    values.require(name, allow_list).cloned()
                }
            }
            Node::Text { text, slot } => match text.only_variable() {
                Some(name) if values.get(name) == Some(&Json::Null) => Ok(Json::Null),
                None if *slot == Slot::Pattern => {
                    text.fill(values, |value| Ok(escape_like(value).into())).map(Json::from)
                }
                _ => text.fill(values, unchanged).map(Json::from),
            },
            Node::Array(items) => {
                items.iter().map(|item| item.fill(values)).collect::<Result<_, _>>().map(Json::Array)
            }
            Node::Object(members) => {
                let mut object = Object::default();
                for (key, node) in members.iter().filter(|(_, node)| !node.is_left_out(values)) {
                    object.insert(key.clone(), node.fill(values)?);
                }
                Ok(object.into())
            }
        }
    }

    fn is_left_out(&self, values: &Values<'_>) -> bool {
        let variable = match self {
            Node::Value { name, slot: Slot::Data, .. } => Some(name),
            Node::Text { text, slot: Slot::Data } => text.only_variable(),
            _ => None,
        };
        variable.is_some_and(|name| values.get(name).is_none())
    }

    /// The body with null in place of each variable: all that is the same in every call.
    pub fn outline(&self) -> Json {
        match self {
            Node::Fixed(json) => json.clone(),
            Node::Value { .. } | Node::Text { .. } => Json::Null,
            Node::Array(items) => items.iter().map(Node::outline).collect(),
            Node::Object(members) => members
                .iter()
                .fold(Object::default(), |all, (key, node)| all.with(key.clone(), node.outline()))
                .into(),
        }
    }
}

/// `None` where a value would name fields, relations or operators.
fn slot_at(path: &[&str]) -> Option<Slot> {
    if path.iter().any(|key| ["$select", "$withRelated", "$groupBy", "$orderBy"].contains(key)) {
        return None;
    }
    match path {
        [] | [.., "$exists", _] => None,
        ["$sort", field] if *field != ITEM => Some(Slot::Operand),
        ["$limit" | "$offset"] => Some(Slot::Operand),
        [first, ..] if !first.starts_with('$') => Some(Slot::Data),
        ["$where", .., "$in" | "$nin"] => Some(Slot::List),
        ["$where", .., "$like" | "$nlike" | "$ilike"] => Some(Slot::Pattern),
        ["$where", ..] => match path.iter().rfind(|key| **key != ITEM).copied()? {
            "$eq" | "$ne" | "$gt" | "$gte" | "$lt" | "$lte" | "$in" | "$nin" | "$between" => {
                Some(Slot::Operand)
            }
            key => (!key.starts_with('$')).then_some(Slot::Operand),
        },
        _ => None,
    }
}

/// Makes a template valid JSON by quoting and marking each token that is not in a string.
fn quote_tokens(template: &str) -> Result<String, String> {
    let strings = tokens(template.as_bytes()).filter_map(|token| match token {
        Token::String(range) => Some(range),
        Token::Number(_) => None,
    });
    let mut quoted = String::new();
    let mut copied = 0;
    for string in strings.chain(std::iter::once(template.len()..template.len())) {
        for piece in Text::parse(template.get(copied..string.start).unwrap_or_default())?.0 {
            quoted += &match piece {
                Piece::Literal(text) => text,
                Piece::Variable(name) => Json::from(format!("{UNQUOTED}{{{{{name}}}}}")).to_string(),
            };
        }
        copied = string.end;
        quoted += template.get(string).unwrap_or_default();
    }
    Ok(quoted)
}
