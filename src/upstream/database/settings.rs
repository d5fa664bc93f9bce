//! From a connector's file to its pool.

use std::num::NonZero;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::DatabaseConnector;
use crate::config::{DatabaseConnection, Place, Problems, UpstreamSettings};
use crate::postgres::Database;
use crate::upstream::destination::{Builder, Fault};
use crate::upstream::environment::{Marks, references};
use crate::upstream::query::text_of;
use crate::upstream::{Mask, Surroundings};

const MAX_ROWS: u32 = 1000;
const MAX_CONNECTIONS: u16 = 10;

impl DatabaseConnector {
    /// It connects on first use.
    pub fn new(
        settings: &DatabaseConnection,
        place: &Place,
        limits: UpstreamSettings,
        around: Surroundings<'_>,
        problems: &mut Problems,
    ) -> Result<DatabaseConnector, Fault> {
        let mut builder = Builder::new(around, Marks::Percent);
        let url = url_of(settings, place, &mut builder)?;
        let password = settings
            .database_password
            .as_ref()
            .map(|password| builder.value("databasePassword", password, &place.at("databasePassword")));
        let password = password.transpose()?;
        let url_place = if settings.host.is_some() { place.clone() } else { place.at("connectionString") };
        let mut database = Database::parse(&url, around.dir).map_err(|fault| {
            Fault::Invalid(
                url_place.error(fault).help("a whole URL is postgres://user:password@host:5432/database"),
            )
        })?;
        if let Some(password) = password {
            database.config.password(password);
        }
        builder.secure(database.root_file.as_deref(), None, place)?;

        let password = database.config.get_password().map(String::from_utf8_lossy);
        let written = settings.database_password.as_ref().or(settings.connection_string.as_ref());
        if password.is_some() && written.is_some_and(|written| references(written, Marks::Percent).is_empty())
        {
            problems.push(
                place
                    .warning("the password is written in this file")
                    .help("refer to it, as in %%DB_PASSWORD%%"),
            );
        }
        // In `postgres:postgres@`, the password is also an everyday word.
        let password = password.filter(|password| database.config.get_user() != Some(password));
        Ok(DatabaseConnector {
            pool: database.pool(settings.max_connections.map_or(MAX_CONNECTIONS, NonZero::get).into()),
            mask: Mask::new(password.map(String::from)),
            fingerprint: builder.fingerprint(),
            timeout: settings.timeout.unwrap_or(limits.timeout),
            max_rows: settings.max_rows.map_or(MAX_ROWS, NonZero::get) as usize,
            max_bytes: limits.max_reply_bytes,
            database: Arc::new(database),
        })
    }
}

/// With all of the connection's settings but `databasePassword`.
fn url_of(settings: &DatabaseConnection, place: &Place, builder: &mut Builder<'_>) -> Result<String, Fault> {
    let mut expand = |key: &str, template: &str| builder.value(key, template, &place.at(key));
    let mut url = match (&settings.connection_string, &settings.host) {
        (Some(url), None) => expand("connectionString", url)?.trim().to_owned(),
        (None, Some(_)) => "postgres://".to_owned(),
        _ => {
            let problem = place.error("a database needs either `connectionString` or `host`");
            return Err(Fault::Invalid(problem.help("give exactly one of them")));
        }
    };
    let (port, mode) = (settings.port.as_ref().map(text_of), settings.ssl_enabled);
    let parameters = [
        ("host", "host", settings.host.as_deref()),
        ("port", "port", port.as_deref()),
        ("databaseName", "dbname", settings.database_name.as_deref()),
        ("databaseUsername", "user", settings.database_username.as_deref()),
        ("sslEnabled", "sslmode", mode.map(|is_on| if is_on { "verify-full" } else { "disable" })),
        ("ca", "sslrootcert", settings.ca.as_deref()),
    ];
    for (key, name, template) in parameters {
        if let Some(value) = template.map(|template| expand(key, template)).transpose()? {
            let separator = if url.contains('?') { '&' } else { '?' };
            url += &format!("{separator}{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
        }
    }
    Ok(url)
}
