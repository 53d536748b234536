//! `everwas as-of`: a history at one time.

use std::io::Write;

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_sql::validity::{holds_at, time_sql};

use crate::output::{Format, RowWriter};
use crate::project::Project;
use crate::reading::history::{StoredHistory, with_history};

impl Project {
    /// Writes the versions that held at `time`, with all columns, in the order of their keys.
    ///
    /// ```
    /// # use everwas::{Format, Project, RunOptions};
    /// # let folder = tempfile::tempdir()?;
    /// let project = Project::init(folder.path())?;
    /// project.run(&RunOptions::default().execution_time("2024-03-01".parse()?))?;
    ///
    /// let mut csv = Vec::new();
    /// project.as_of("shop.menu", "2024-03-01 12:00".parse()?, Format::Csv, &mut csv)?;
    /// let csv = String::from_utf8(csv)?;
    /// assert_eq!(csv.lines().nth(1), Some("1,Dumplings,18.50,1970-01-01 00:00:00,"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn as_of(
        &self,
        model: &str,
        time: Time,
        format: Format,
        out: impl Write + Send,
    ) -> Result<()> {
        self.write_as_of(model, time, None, format, out)
    }

    /// [`as_of`](Self::as_of), from the history as it stood at `known_at`: before the later runs and
    /// repairs.
    pub fn as_of_known_at(
        &self,
        model: &str,
        time: Time,
        known_at: Time,
        format: Format,
        out: impl Write + Send,
    ) -> Result<()> {
        self.write_as_of(model, time, Some(known_at), format, out)
    }

    fn write_as_of(
        &self,
        model: &str,
        time: Time,
        known_at: Option<Time>,
        format: Format,
        out: impl Write + Send,
    ) -> Result<()> {
        with_history(self, model, known_at, |history| {
            let StoredHistory {
                engine,
                keyed,
                validity,
                ..
            } = history;
            let holds = holds_at(validity, &time_sql(time));
            let sql = format!(
                "SELECT * FROM {} WHERE {holds} ORDER BY {}",
                keyed.table,
                keyed.key_list()
            );
            let query = keyed.plan(&engine.session, &sql)?;
            let mut writer = RowWriter::new(format, &query.schema(), out)?;
            query.read_in_order(&mut |chunk| writer.write(&chunk))?;
            writer.finish()
        })
    }
}
