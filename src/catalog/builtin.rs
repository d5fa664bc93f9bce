//! The definitions of the gateway's own tools. Each needs the capability of its own name.

use std::sync::Arc;

use super::{Arguments, Offer, Source, Tool, Tools};
use crate::json::Json;
use crate::object;

#[derive(Clone, Copy, Debug)]
pub enum Builtin {
    WhoAmI,
    Explain,
    Usage,
}

pub(super) fn offers(tools: &mut Tools) -> Vec<Arc<Offer>> {
    let call = object! {
        "tool": object! {"type": "string", "description": "The tool's name, as listed on this endpoint"},
        "arguments": object! {"type": "object", "description": "The arguments that you would send"},
    };
    let definitions = [
        (
            Builtin::WhoAmI,
            "gateway.whoami",
            "Shows who you are to the gateway, and what you hold.",
            object! {},
            None,
        ),
        (
            Builtin::Explain,
            "gateway.explain",
            "Says whether a call of yours would be allowed, and if not, why. The call is not made.",
            call.clone(),
            Some("tool"),
        ),
        (
            Builtin::Usage,
            "gateway.usage",
            "Shows what is spent and what is left of your budgets. For one that goes by an argument, give a tool and its arguments.",
            call,
            None,
        ),
    ];
    let offers = definitions.into_iter().map(|(builtin, name, description, properties, required)| {
        let schema = object! {
            "type": "object",
            "properties": properties,
            "required": Json::from_iter(required),
            "additionalProperties": false,
        };
        let arguments = Arc::new(Arguments::new(&schema));
        let (source, fields) = (Source::Builtin(builtin), arguments.fields.clone());
        let tool = tools.add(Tool { id: name.into(), source, capability: Some(name.into()), fields, pinned: true });
        let annotations = object! {"readOnlyHint": true};
        let definition =
            object! {"name": name, "description": description, "inputSchema": schema, "annotations": annotations};
        Arc::new(Offer::new(name.into(), tool, arguments, &definition))
    });
    offers.collect()
}
