//! Turns a command's settings into a job with no secret in it.

use lakeferry_common::ids::{Digest, JobName};
use lakeferry_common::job::{Ends, JobSpec};
use lakeferry_common::location::{Location, TypedSecrets};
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
    if on_cluster && !secrets.is_empty() {
        let location = if source.as_str().contains("${typed:") { &source } else { &target };
        let advice =
            location.as_str().replace("${typed:source-1}", "${PASSWORD}").replace("${typed:target-1}", "${SECRET}");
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
    let spec = settings.to_spec(&args.from_file, Ends { name, source, source_identity, target })?;
    registry::check_filters(&spec)?;
    tracing::debug!("job: {}", String::from_utf8_lossy(&lakeferry_common::json::encode(&spec)));
    Ok((spec, secrets))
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
