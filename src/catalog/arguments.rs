//! What a tool accepts.

use super::shape::{Fields, Shape};
use crate::json::{Json, Object, Validator, same_but_for_case};
use crate::mcp::mirror::MirroredArguments;

pub struct Arguments {
    /// `Err` says why an upstream's schema does not compile. The upstream alone then validates.
    pub validator: Result<Validator, String>,
    pub fields: Fields,
    pub mirrored: Result<MirroredArguments, &'static str>,
}

impl Arguments {
    pub fn new(schema: &Json) -> Arguments {
        Arguments {
            validator: Validator::new(schema),
            fields: Shape::fields_of(schema),
            mirrored: MirroredArguments::of(schema),
        }
    }

    /// The error names the field.
    pub fn check<'a>(&self, arguments: &'a Json) -> Result<&'a Object, String> {
        let members = arguments.as_object().ok_or("'arguments' must be an object")?;
        refuse_case_variants(arguments, &self.fields)?;
        self.validator.iter().try_for_each(|validator| validator.check(arguments))?;
        Ok(members)
    }
}

/// A policy reads `amount`, while an upstream that ignores case may act on `Amount`.
fn refuse_case_variants(value: &Json, fields: &Fields) -> Result<(), String> {
    for item in value.as_array().unwrap_or_default() {
        refuse_case_variants(item, fields)?;
    }
    for (key, member) in value.as_object().into_iter().flat_map(|object| object.iter()) {
        let Some(field) = fields.get(key) else {
            match fields.keys().find(|declared| same_but_for_case(key, declared)) {
                Some(declared) => {
                    return Err(format!("`{key}` differs from `{declared}` only in letter case"));
                }
                None => continue,
            }
        };
        let mut shape = &field.shape;
        while let Shape::Set(items) = shape {
            shape = items;
        }
        if let Shape::Record(inner) = shape {
            refuse_case_variants(member, inner)?;
        }
    }
    Ok(())
}
