//! Listing the files of a source in an object store.

use everwas_core::error::{OrBug, Result};
use everwas_core::warning::Warning;
use everwas_table::storage::{LOG_FOLDER, TableLocation};
use futures::future::join;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{FileListing, ListedFile, SkippedFile};
use crate::formats;
use crate::input::Input;
use crate::settings::{Format, SourceSettings};

/// What a store has at a location and under it.
pub(crate) struct Objects {
    under: Result<Vec<ObjectMeta>>,
    itself: object_store::Result<ObjectMeta>,
}

/// `None` if `location` is a Delta table. It asks all at once, as each answer takes a round trip.
pub(crate) fn look(location: &TableLocation) -> Result<Option<Objects>> {
    let own = location.clone();
    let asking = location.runtime.spawn(async move {
        let root = Path::default();
        let (under, itself) = join(own.listing(""), own.objects.head(&root)).await;
        Objects { under, itself }
    });
    match location.has_log() {
        Ok(false) => location.wait(asking).or_bug().map(Some),
        has_log => {
            asking.abort();
            has_log.map(|_| None)
        }
    }
}

/// The data files under `location` by name, or else the one file at it. `None` if nothing is there.
pub(crate) fn list(
    location: &TableLocation,
    objects: Objects,
    settings: &SourceSettings,
    warnings: &mut Vec<Warning>,
) -> Result<Option<FileListing>> {
    let format = settings.format;
    let mut found = objects.under?;
    found.retain(|file| {
        file.location
            .filename()
            .is_some_and(|name| is_file(name, file))
    });
    found.sort_by(|a, b| a.location.parts().cmp(b.location.parts()));
    if found.is_empty() {
        let file = single_file(location, objects.itself, format)?;
        return Ok(file.map(|file| FileListing {
            files: vec![file],
            is_folder: false,
        }));
    }

    let mut files = Vec::new();
    let mut skipped = Vec::new();
    for file in found {
        let name = file.location.to_string();
        let shown = format!("{}/{}", location.name, file.location);
        if name.split('/').any(|part| super::is_clutter(part.as_ref())) || settings.excludes(&name)
        {
            continue;
        }
        if name.split('/').any(|part| part == LOG_FOLDER) {
            return Err(super::inner_log(&shown));
        }
        let is_marker = super::is_marker(&name);
        let named_format = file.location.filename().and_then(formats::by_extension);
        match format.or(named_format) {
            Some(format) if !is_marker => files.push(ListedFile {
                name,
                format,
                input: input(location, shown, file),
            }),
            _ if is_marker && named_format.is_none() => {}
            _ => skipped.push(SkippedFile { name, label: shown }),
        }
    }
    warnings.extend(super::drop_converted(&mut files));
    warnings.extend(super::check_skipped(&skipped, &files, settings)?);
    Ok(Some(FileListing {
        files,
        is_folder: true,
    }))
}

/// The file that `location` itself names, if there is one.
fn single_file(
    location: &TableLocation,
    found: object_store::Result<ObjectMeta>,
    format: Option<Format>,
) -> Result<Option<ListedFile>> {
    let shown = &location.name;
    let name = shown.rsplit('/').next().unwrap_or_default();
    let file = match found {
        Ok(file) if is_file(name, &file) => ObjectMeta {
            location: Path::default(),
            ..file
        },
        Ok(_) | Err(object_store::Error::NotFound { .. }) => return Ok(None),
        Err(error) => return Err(location.failed(format_args!("read `{shown}`"), error)),
    };
    let format = format
        .or(formats::by_extension(name))
        .ok_or_else(|| super::unknown_kind(shown))?;
    Ok(Some(ListedFile {
        name: name.to_owned(),
        format,
        input: input(location, shown.clone(), file),
    }))
}

/// Whether an object is a file. Some tools stand an empty object in for a folder.
fn is_file(name: &str, object: &ObjectMeta) -> bool {
    object.size > 0 || formats::by_extension(name).is_some()
}

fn input(location: &TableLocation, label: String, file: ObjectMeta) -> Input {
    Input::object(label, file.size, (location, file.location), file.e_tag)
}
