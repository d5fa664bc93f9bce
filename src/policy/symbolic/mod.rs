//! Policies as conditions on what is not known yet: the basis of `review`, `diff` and `prove`.

mod conditions;
mod reduce;
mod someone;
mod term;
mod text;

pub(super) use conditions::condition_on;
pub use conditions::{Clause, Conditions, Metered, Residuals, Who};
pub use someone::{Population, Renamed, Someone, caller};
pub use term::{Fact, Path, Term, Variable};
pub use text::{json_of, members_of};
