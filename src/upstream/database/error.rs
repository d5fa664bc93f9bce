//! Who may be told what of a database's error. Its message can quote an argument, or a row that the
//! query would have left out.

use tokio_postgres::error::{DbError, ErrorPosition, SqlState};

use crate::postgres;
use crate::upstream::{Failure, Mask};

pub enum QueryFailure {
    Upstream(Failure),
    Database(DatabaseError),
}

/// The database has answered, with an error.
pub struct DatabaseError {
    /// For operators. It holds no argument and no data.
    pub cause: String,
    /// What the caller can correct. It may quote their arguments.
    pub for_caller: Option<String>,
    pub has_run: bool,
}

impl QueryFailure {
    /// Until a statement `has_started`, the server has only parsed it, read its parameters and planned it.
    pub(super) fn of(error: &tokio_postgres::Error, has_started: bool, mask: &Mask) -> QueryFailure {
        let Some(error) = error.as_db_error() else {
            return Failure::Broken(mask.text(&postgres::describe(error))).into();
        };
        let code = error.code().code();
        let for_caller = match code.get(..2) {
            _ if *error.code() == SqlState::QUERY_CANCELED => return Failure::Timeout.into(),
            Some("08" | "57") => return Failure::Broken(format!("SQLSTATE {code}")).into(),
            // A bad value, or one that a domain refuses.
            Some("22" | "23") if !has_started => Some(error.message()),
            // Its author wrote it to be read.
            _ if *error.code() == SqlState::RAISE_EXCEPTION => Some(error.message()),
            _ => None,
        };
        let cause = mask.text(&format!("{} (SQLSTATE {code})", explain(error)));
        let for_caller = for_caller.filter(|_| !is_about_the_text(error)).map(|message| mask.text(message));
        DatabaseError { cause, for_caller, has_run: has_started }.into()
    }
}

impl DatabaseError {
    pub(super) fn of_repeated_column() -> DatabaseError {
        let cause = "two of the query's columns have one name; rename one with AS".into();
        DatabaseError { cause, for_caller: None, has_run: true }
    }
}

/// Such an error comes from parsing the statement, before the server has looked at any parameter.
fn is_about_the_text(error: &DbError) -> bool {
    matches!(error.position(), Some(ErrorPosition::Original(_))) && error.where_().is_none()
}

fn explain(error: &DbError) -> &str {
    match *error.code() {
        _ if is_about_the_text(error) => error.message(),
        SqlState::INSUFFICIENT_PRIVILEGE => "the connector's role lacks a privilege",
        SqlState::READ_ONLY_SQL_TRANSACTION => "the query tried to write",
        SqlState::INDETERMINATE_DATATYPE => "a variable needs a cast, such as {{name}}::text",
        SqlState::RAISE_EXCEPTION => "a function raised an exception",
        _ if error.code().code().starts_with("22") => "a value is not valid",
        _ => "the database refused the query",
    }
}

impl From<Failure> for QueryFailure {
    fn from(failure: Failure) -> QueryFailure {
        QueryFailure::Upstream(failure)
    }
}

impl From<DatabaseError> for QueryFailure {
    fn from(error: DatabaseError) -> QueryFailure {
        QueryFailure::Database(error)
    }
}
