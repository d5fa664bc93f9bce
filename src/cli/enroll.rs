//! `enroll`: an identity for Mastio's login, or for TLS with a client certificate.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::change::apply;
use super::key::SHORT_DIGEST;
use super::roster_file::{Grantee, RosterFile};
use super::{Done, say};
use crate::audit::event;
use crate::config::KeyDigest;
use crate::identity::Enrolment;
use crate::upstream::read_certificates;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    grantee: Grantee,
    /// The folder for agent.crt, agent.key and dpop.jwk
    #[arg(long, value_name = "DIR", required_unless_present = "cert")]
    out: Option<PathBuf>,
    /// Take a certificate that the agent has already, such as one from Mastio
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    cert: Option<String>,
    /// How long a new certificate lasts
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = humantime::parse_duration)]
    expires: Duration,
}

pub async fn run(dir: &Path, Options { grantee, out, cert, expires }: Options) -> Done {
    let roster = RosterFile::open(dir)?;
    let (digest, files) = match cert {
        Some(name) => (
            KeyDigest::of(
                read_certificates(Path::new("."), &name)?.first().ok_or("there is no certificate")?,
            ),
            Vec::new(),
        ),
        None => {
            let Enrolment { digest, certificate_pem, key_pem, dpop_jwk } =
                Enrolment::new(&grantee.id, expires)?;
            (digest, vec![("agent.crt", certificate_pem), ("agent.key", key_pem), ("dpop.jwk", dpop_jwk)])
        }
    };
    let roster = roster.grant(&grantee, "certificates", digest.to_string().into()).await?;
    if let Some(out) = out {
        if let Some((name, _)) = files.iter().find(|(name, _)| out.join(name).exists()) {
            return Err(format!(
                "{} exists, and is not overwritten; choose another --out",
                out.join(name).display()
            )
            .into());
        }
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&out)?;
        for (name, text) in files {
            std::fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(out.join(name))?
                .write_all(text.as_bytes())?;
        }
    }
    roster.save()?;
    let change = format!("gave {} the certificate {digest:.SHORT_DIGEST$}", grantee.id);
    let exit = apply(dir, event::KEY_CHANGE, change).await?;
    say(format_args!("Enrolled {} with the certificate {digest:.SHORT_DIGEST$}.", grantee.id))?;
    Ok(exit)
}
