//! Where a job stages rows, and keeps its records.

use std::sync::Arc;

use lakeferry_common::target::TargetConfig;
use lakeferry_common::{Cancel, Error, Result};
use lakeferry_storage::Folder;

use super::names::{quoted, stored_name};
use super::sql::definition::create_schema;
use crate::api::Workspace;
use crate::catalog::HIVE;

const DEFAULT_SCHEMA: &str = "lakeferry";
const VOLUME: &str = "work";
/// Shows that the volume exists, without starting the warehouse.
const SIGN: &str = "README.txt";
const SIGN_TEXT: &str = "Lakeferry stages rows here, and keeps each job's place in each table under _lakeferry.\n";

pub struct Places {
    pub catalog: String,
    pub stage: Folder,
    pub records: Folder,
    /// Of the volume that holds the records, unless the stage does.
    schema: Option<String>,
}

impl Places {
    /// Makes nothing.
    pub fn find(workspace: &Arc<Workspace>, config: &TargetConfig, cancel: &Cancel) -> Result<Self> {
        let catalog = workspace.catalog(cancel)?;
        let asked = config.warehouse.metadata_schema.as_deref();
        let stage = config.stage.as_ref().map(|stage| open_stage(workspace, &stage()?)).transpose()?;
        if catalog == HIVE {
            let stage = stage.filter(|_| asked.is_none()).ok_or_else(|| {
                Error::usage("hive_metastore has no volumes: give --stage, which then holds the records too, and no --metadata-schema")
            })?;
            return Ok(Self { catalog, records: stage.clone(), stage, schema: None });
        }
        let schema = stored_name(&catalog, asked.unwrap_or(DEFAULT_SCHEMA));
        let records = workspace.volume(&catalog, &schema, VOLUME)?;
        Ok(Self { catalog, stage: stage.unwrap_or_else(|| records.clone()), records, schema: Some(schema) })
    }

    pub fn make(&self, workspace: &Workspace, config: &TargetConfig, cancel: &Cancel) -> Result<()> {
        let Some(schema) = &self.schema else { return Ok(()) };
        if self.records.stamp(SIGN)?.is_some() {
            return Ok(());
        }
        let schema = format!("{}.{}", quoted(&self.catalog), quoted(schema));
        // Whoever may not make the volume may have been given it.
        if self.records.write(SIGN, SIGN_TEXT.into()).is_err() {
            let volume = format!("CREATE VOLUME IF NOT EXISTS {schema}.{}", quoted(VOLUME));
            match workspace.run(&volume, cancel) {
                Err(fault) if fault.is("SCHEMA_NOT_FOUND") => {
                    workspace.run(&create_schema(&schema, &config.job), cancel)?;
                    workspace.run(&volume, cancel)
                }
                made => made,
            }?;
            self.records.write(SIGN, SIGN_TEXT.into())?;
        }
        Ok(())
    }
}

fn open_stage(workspace: &Arc<Workspace>, location: &str) -> Result<Folder> {
    let steps: Vec<_> = location.split('/').filter(|step| !step.is_empty()).collect();
    let folder = match steps[..] {
        ["Volumes", catalog, schema, volume, ref rest @ ..] => {
            rest.iter().fold(workspace.volume(catalog, schema, volume)?, |folder, step| folder.child(step))
        }
        ["s3:" | "abfss:" | "gs:", ..] => Folder::open(location)?,
        _ => {
            return Err(Error::usage(
                "the warehouse must be able to read --stage: use /Volumes/CATALOG/SCHEMA/VOLUME, s3://, abfss:// or gs://",
            ));
        }
    };
    match folder.to_string().contains(['*', '?', '[', ']', '{', '}', '\\', '%']) {
        true => Err(Error::usage(format!("the warehouse would read {folder} as a pattern: choose a plainer --stage"))),
        false => Ok(folder),
    }
}
