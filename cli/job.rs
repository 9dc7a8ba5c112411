//! Turns a command's settings into a job with no secret in it.

use lakeferry_common::ids::{Digest, JobName};
use lakeferry_common::job::{Ends, JobSpec};
use lakeferry_common::location::{Location, TypedSecrets};
use lakeferry_common::protocol::Submission;
use lakeferry_common::{Error, Result};
use lakeferry_worker::{Secrets, registry};

use crate::args::JobArgs;

/// The secrets are those typed into its locations, which only an embedded worker can be given.
pub fn define(args: &JobArgs, on_cluster: bool) -> Result<(JobSpec, TypedSecrets)> {
    let settings = &args.settings;
    let (Some(source), Some(target)) = (&settings.source, &settings.target) else {
        return Err(Error::usage("give a SOURCE and a TARGET, or a job file with -f that has both"));
    };
    check_fits_place(args, on_cluster)?;
    let (source, mut secrets) = Location::without_secrets(&registry::anchor(source)?, "source");
    let (target, target_secrets) = Location::without_secrets(&registry::anchor(target)?, "target");
    secrets.extend(target_secrets);
    let replica = settings.snapshot_source.as_ref().map(|replica| Location::without_secrets(replica, "replica"));
    let (snapshot_source, replica_secrets) = replica.unzip();
    secrets.extend(replica_secrets.unwrap_or_default());
    if on_cluster && !secrets.is_empty() {
        let mut locations = [&source, &target].into_iter().chain(&snapshot_source).map(Location::as_str);
        let advice = (locations.find(|location| location.contains("${typed:")).unwrap_or_default())
            .replace("${typed:source-1}", "${PASSWORD}")
            .replace("${typed:replica-1}", "${PASSWORD}")
            .replace("${typed:target-1}", "${SECRET}");
        return Err(Error::usage(format!(
            "a cluster takes no literal password: write '{advice}' in single quotes, and start the workers with that \
             variable set and named by --allow-secret"
        )));
    }
    // Only a cluster's workers know what its references stand for.
    let resolve = |location: &Location| match on_cluster {
        true => Ok(location.to_string()),
        false => Secrets::Own(secrets.clone())
            .resolve(location)
            .and_then(|text| registry::anchor(&text))
            .map_err(Error::usage),
    };
    let source_identity = registry::identify_source(&resolve(&source)?)?;
    let target_identity = registry::identify_target(&resolve(&target)?)?;
    let name = settings.name.clone().map_or_else(|| default_name(&source_identity, &target_identity), Ok)?;
    snapshot_source.iter().try_for_each(|replica| registry::identify_source(&resolve(replica)?).map(drop))?;
    let ends = Ends { name, source, source_identity, snapshot_source, target, target_identity };
    let spec = settings.to_spec(&args.from_file, ends)?;
    registry::check_filters(&spec)?;
    tracing::debug!("job: {}", String::from_utf8_lossy(&lakeferry_common::json::encode(&spec)));
    Ok((spec, secrets))
}

/// The command that drops the job. Only where a secret was typed must it name the locations again.
pub fn drop_command(args: &JobArgs, submission: &Submission, cluster: &[String], has_secrets: bool) -> String {
    let mut words = vec!["lakeferry".to_owned(), "drop".to_owned()];
    if let Some(spec) = submission.spec.as_ref().filter(|_| has_secrets) {
        let variable = |reference: &str| match reference.strip_prefix("typed:") {
            Some(name) if name.starts_with("source") => "${PGPASSWORD}".to_owned(),
            Some(_) => "${SECRET}".to_owned(),
            None => format!("${{{reference}}}"),
        };
        words.extend([&spec.source, &spec.target].map(|location| location.with_references(variable)));
    }
    words.extend(["--name".to_owned(), submission.job.to_string()]);
    match &args.settings.state_dir {
        _ if !cluster.is_empty() => words.extend(["--cluster".to_owned(), cluster.join(",")]),
        Some(dir) => words.extend(["--state-dir".to_owned(), dir.display().to_string()]),
        None => {}
    }
    let is_plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_./:,@".contains(c));
    let quote = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

fn check_fits_place(args: &JobArgs, on_cluster: bool) -> Result<()> {
    let settings = &args.settings;
    if on_cluster && settings.memory.is_some() {
        return Err(Error::usage("on a cluster each worker has its own --memory: give it to `lakeferry worker`"));
    }
    if !on_cluster && (settings.detach || settings.source_region.is_some() || settings.target_region.is_some()) {
        return Err(Error::usage("--detach, --source-region and --target-region need --cluster"));
    }
    Ok(())
}

/// Such as `shop-to-lake-1f0c93aa`. It is in the targets' markers, so the method never changes.
fn default_name(source: &str, target: &str) -> Result<JobName> {
    let label = |identity: &str| -> String {
        let last = identity.rsplit('/').next().unwrap_or_default();
        last.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(30).collect()
    };
    format!("{}-to-{}-{}", label(source), label(target), Digest::of(&(source, target)).short())
        .trim_start_matches('-')
        .parse()
}

#[cfg(test)]
mod tests {
    #[test]
    fn default_names_never_change() {
        let name = super::default_name("postgres://db:5432/shop", "s3://bucket/lake").unwrap();
        assert_eq!(name.as_str(), "shop-to-lake-c85a7143");
    }
}
