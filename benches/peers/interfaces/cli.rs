//! Runs each operation as a CLI process.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Operation, Result};

pub struct CliDriver {
    program: PathBuf,
    data_dir: PathBuf,
    /// Receives the CSV files, exports and the backup.
    temporary_directory: PathBuf,
}

impl CliDriver {
    pub fn new(program: &Path, data_dir: &Path, temporary_directory: &Path) -> Self {
        Self {
            program: program.into(),
            data_dir: data_dir.into(),
            temporary_directory: temporary_directory.into(),
        }
    }

    pub fn run_operation(&self, operation: Operation) -> Result {
        let mut command = Command::new(&self.program);
        let build_path = |name| self.temporary_directory.join(name);
        match operation {
            Operation::Import(rows) => {
                let mut writer = csv::Writer::from_path(build_path("subjects.csv"))?;
                writer.write_record(["id", "photo"])?;
                rows.iter().try_for_each(|row| writer.serialize(row))?;
                writer.flush()?;
                command.arg("enroll").arg(build_path("subjects.csv"))
            }
            Operation::Enroll(id, photo) => command.args(["enroll", "--id", id]).arg(photo),
            Operation::Identify(frame) => command.arg("identify").arg(frame),
            Operation::Verify(id, frame) => command.args(["verify", id]).arg(frame),
            Operation::Show(id) => command.args(["subjects", "show", id]),
            Operation::Edit(id) => command.args(["subjects", "set", id, "team=lab"]),
            Operation::Export(id) => {
                command.args(["subjects", "export", id, "--out"]).arg(build_path(id))
            }
            Operation::Erase(id) => command.args(["subjects", "delete", id]),
            Operation::Search(text) => command.args(["subjects", "--search", text]),
            Operation::ListAll => command.arg("subjects"),
            Operation::Audit => command.args(["audit", "--limit", "100"]),
            Operation::Backup => command.args(["backup", "--force"]).arg(build_path("backup")),
        };
        run_command(&mut command, &self.data_dir)
    }

    /// Restores the last backup into `data_dir`, whose server must be stopped.
    pub fn restore_backup(&self, data_dir: &Path) -> Result {
        let mut command = Command::new(&self.program);
        let backup = self.temporary_directory.join("backup");
        run_command(command.arg("restore").arg(backup), data_dir)
    }
}

fn run_command(command: &mut Command, data_dir: &Path) -> Result {
    let output = command.arg("--data-dir").arg(data_dir).output()?;
    match output.status.code() {
        // Exit code 1 means no match or a rejected photo.
        Some(0 | 1) => Ok(()),
        _ => Err(String::from_utf8_lossy(&output.stderr).into()),
    }
}
